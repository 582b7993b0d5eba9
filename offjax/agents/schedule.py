"""The settings of training."""

from typing import Annotated

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(Settings):
    """A step moves every lane once and is followed by `updates` gradient updates."""

    steps: PositiveInt = 4000
    lanes: PositiveInt = 16
    updates: PositiveInt = 4
    batch: PositiveInt = 128
    hidden: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (100, 100, 100)
    learning_rate: PositiveFloat = 1e-3
    anneal: bool = True  # the learning rate falls linearly to zero
    target_rate: Share = 0.05
    discount: Share = 0.99
    reward_scale: PositiveFloat = 1.0  # small networks reach small values sooner
    lookahead: PositiveInt = 3  # steps of reward in each target
    buffer: PositiveInt = 1_000_000  # rows
    warmup: NonNegativeInt = 50  # steps of random actions before the first update
    normalize: bool = True
    snapshots: PositiveInt = 20

    # DQN: epsilon falls from 1 by `epsilon_decay` for each episode that a lane finishes.
    epsilon_decay: Share = 0.1
    epsilon_floor: Share = 0.01

    # TD3: the lanes' exploration noise spans this range.
    exploration: tuple[Share, Share] = (0.05, 0.4)
    target_noise: Share = 0.2
    target_noise_clip: Share = 0.5
    pessimism: Share = 1.0  # the target takes the critics' minimum at 1, and their mean at 0
    policy_delay: PositiveInt = 2
    saturation_penalty: NonNegativeFloat = 1.0  # keeps the actor where tanh still has a slope

    @property
    def snapshot_steps(self) -> list[int]:
        """Closer together early on, when the policy changes fastest. The last is the final step."""
        shares = ((k / self.snapshots) ** 1.5 for k in range(1, self.snapshots + 1))
        return sorted({max(1, round(share * self.steps)) for share in shares})
