"""Users' logs: readers, the audit, and `evaluate`."""
