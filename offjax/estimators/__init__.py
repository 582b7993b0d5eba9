"""A log and a policy to an estimate of its value."""
