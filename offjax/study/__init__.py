"""The sweep: config, plan, stages and devices."""
