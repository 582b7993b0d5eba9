"""The rows that every source of data gives, whether simulated, logged or drawn from a table."""

from typing import NamedTuple

from offjax.spaces import Array


class Transitions(NamedTuple):
    """Columns with the same leading axes. `next_obs` is the observation before any reset."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array  # cut by the time limit, so the future still counts
    nonfinite: Array  # the simulator gave NaN or infinity; the row holds zeros and must be dropped

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated | self.nonfinite

    def at(self, index: Array) -> "Transitions":
        return Transitions(*(column[index] for column in self))
