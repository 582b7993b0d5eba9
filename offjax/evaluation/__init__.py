"""`offjax.evaluate`: estimates, their verdicts, and rankings."""
