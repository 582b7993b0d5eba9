"""`offjax check`: every path that a sweep will take on this machine, tried on small real work."""
