"""The run folder, and users' code named by a SPEC."""
