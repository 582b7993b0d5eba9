"""Feature maps: a batch of (observation, action) pairs to a batch of vectors."""
