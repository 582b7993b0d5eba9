"""An ensemble of learned models of the log, and the target's value in them."""
