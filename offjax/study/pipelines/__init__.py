"""The stages in order, for each kind of task: simulated, only logged, or tabular."""
