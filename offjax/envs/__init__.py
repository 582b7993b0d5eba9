"""Environments: one contract, its adapters, and the lane stepper."""
