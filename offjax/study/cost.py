"""What a piece of work takes, counted before it runs, and the seconds that those counts come to."""

import dataclasses
from typing import NamedTuple


@dataclasses.dataclass(frozen=True)
class Cost:
    """Stages run one after another, so their counts add and their memory does not."""

    simulator_steps: int = 0
    sequential_steps: int = 0  # of the simulator, however many lanes each moves
    physics: float = 0  # simulator steps, weighted by their work beside Hopper's
    sequential_physics: float = 0
    physics_programs: int = 0
    training_flops: float = 0
    float32_flops: float = 0
    float64_flops: float = 0
    disk: int = 0
    passing_disk: int = 0  # freed when its stage ends
    least_memory: int = 0  # with one job at a time
    memory: int = 0  # at the batch sizes that will be used

    def __add__(self, other: "Cost") -> "Cost":
        totals = {name: value + getattr(other, name) for name, value in vars(self).items()}
        peaks = {name: max(getattr(self, name), getattr(other, name)) for name in ("least_memory", "memory")}
        return Cost(**totals | peaks)


class Rates(NamedTuple):
    """Seconds for each unit of a `Cost` on one device, with all of it at work."""

    physics: float
    sequential_physics: float
    physics_programs: float
    training_flops: float
    float32_flops: float
    float64_flops: float

    def seconds(self, cost: Cost) -> float:
        return sum(rate * getattr(cost, name) for name, rate in self._asdict().items())


# For want of a measurement by `offjax check`: one AMD EPYC core, and one H100.
CPU_CORE = Rates(25e-6, 2e-4, 2.0, 1 / 60e9, 1 / 60e9, 1 / 33e9)
ACCELERATOR = Rates(2e-7, 3e-3, 10.0, 1 / 15e12, 1 / 20e12, 1 / 20e12)

# The work of a step beside Hopper's, timed on a CPU. Other rigid bodies count as Ant, and the rest as a pole.
PHYSICS_WEIGHTS = {"hopper": 1.0, "walker2d": 1.3, "halfcheetah": 1.5, "ant": 5.0}
LIGHT_PHYSICS = 0.02


def physics_weight(env: str) -> float:
    return PHYSICS_WEIGHTS.get(env, PHYSICS_WEIGHTS["ant"] if env.startswith("brax:") else LIGHT_PHYSICS)


def simulating(env: str, sequential_steps: int, simulator_steps: int) -> Cost:
    weight = physics_weight(env)
    return Cost(simulator_steps, sequential_steps, weight * simulator_steps, weight * sequential_steps)
