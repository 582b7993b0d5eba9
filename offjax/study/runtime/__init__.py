"""Where and how stages run: devices, hosts, worker threads and progress."""
