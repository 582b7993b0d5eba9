"""Transitions, and users' logs read into them."""
