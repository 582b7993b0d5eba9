"""The stages of a sweep, in order: train, truth, collect, solve."""
