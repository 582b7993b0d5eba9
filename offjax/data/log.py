"""A user's log as transitions in episodes, with an audit of what was read."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from offjax.data.audit import Audit
from offjax.data.episodes import Ends, Episodes, Layout, steps_within
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.formats import LogLike, read_table
from offjax.errors import InputError, unknown


@dataclasses.dataclass(frozen=True)
class Log:
    """Transitions, an episode at a time. `next_obs` is finite, but means nothing where `terminated`."""

    obs: np.ndarray  # (n, obs_dim), in the file's own type
    action: np.ndarray  # (n,) or (n, k)
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray  # 0, 1, 2, ... in rising order
    obs_shape: tuple[int, ...]  # of one observation in the file, which is how a policy sees it
    audit: Audit
    propensity: np.ndarray | None = None  # the logger's probability, or density, of each action

    @property
    def obs_names(self) -> tuple[str, ...] | None:
        """A name for each column of `obs`, if the file gives them."""
        names = self.audit.columns["obs"]
        return tuple(names) if len(names) == self.obs.shape[1] else None

    @property
    def categorical(self) -> np.ndarray:
        """Whether each column of `obs` is a flag, 0 or 1, for a text category or a missing value."""
        return np.zeros(self.obs.shape[1], bool)

    @property
    def action_labels(self) -> tuple[str, ...] | None:
        """The text for which each action id stands, if the log's actions are text."""
        return None

    def shown_obs(self, obs: np.ndarray) -> Any:
        """Rows like those of `obs`, logged or simulated, as a user's function must see them."""
        return obs.reshape(-1, *self.obs_shape)

    def coded_obs(self, shown: Any) -> np.ndarray:
        """A user's batch of observations as rows like those of `obs`."""
        return np.asarray(shown).reshape(-1, self.obs.shape[1])

    def shown_actions(self, action: np.ndarray) -> Any:
        """Rows like those of `action`, as a user's function must see them."""
        return action

    def coded_actions(self, returned: Any) -> np.ndarray:
        """What a policy returned, with text as ids. Numbers, such as probabilities, pass unchanged."""
        return np.asarray(returned)

    @functools.cached_property
    def last(self) -> np.ndarray:
        """Whether each row is the last of its episode."""
        return np.append(np.diff(self.episode) != 0, True)

    @functools.cached_property
    def step(self) -> np.ndarray:
        return steps_within(self.last)

    @functools.cached_property
    def start_obs(self) -> np.ndarray:
        return self.obs[self.step == 0]


def aligned(logs: Mapping[str, Log]) -> dict[str, Log]:
    """The same logs with their columns in one order, and one code for each category."""
    return dict(logs)


def read_log(
    source: LogLike,
    *,
    columns: ColumnMap | None = None,
    ends: Ends = "auto",
    time_limit: int | None = None,
    layout: Layout = "auto",
    bandit: bool = False,
    gamma: float = 0.99,
) -> Log:
    """Read a file, a folder or a dict of arrays.

    `columns` maps roles to the log's names, as in `{"reward": "profit", "obs": ["x", "y"]}`. In a log that
    does not flag both kinds of end, `ends` says what its ends are, and `time_limit` the length at which
    episodes were cut. `gamma` serves only the audit's mean return.
    """
    if ends not in get_args(Ends):
        raise unknown("reading of ends", ends, get_args(Ends))
    if time_limit is not None and time_limit < 1:
        raise InputError(f"the time limit must be at least 1 step, but is {time_limit}")
    table = read_table(source, columns or {})
    arrays = table.arrays
    if "next_obs" in arrays and arrays["next_obs"].size != arrays["obs"].size:
        raise InputError(f"obs has shape {arrays['obs'].shape}, but next_obs {arrays['next_obs'].shape}")
    found = Episodes(table, ends, time_limit)
    if not len(found.rows):
        raise InputError("the log has no row with an action and a reward")
    next_obs, known = _next_observations(found)
    if not known.any():
        raise InputError("no row has a next observation or a termination; add a next_obs column")
    rows, episode = found.rows[known], (np.cumsum(found.last) - found.last)[known]
    action = arrays["action"][rows]
    return Log(
        obs=arrays["obs"][rows].reshape(len(rows), -1),
        action=action if action.ndim == 1 else action.reshape(len(rows), -1),
        reward=arrays["reward"][rows].astype(float),
        next_obs=next_obs if known.all() else next_obs[known],
        terminated=found.terminated[known],
        episode=np.cumsum(np.diff(episode, prepend=episode[0]) != 0),
        obs_shape=arrays["obs"].shape[1:],
        audit=_audit(found, known, gamma),
    )


def _next_observations(found: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Each row's next observation, and whether it has one or needs none."""
    arrays, count = found.table.arrays, len(found.rows)
    if "next_obs" in arrays:
        found.require("next_obs", found.rows[~found.terminated])
        next_obs = found.column("next_obs").reshape(count, -1)
        if next_obs.dtype.kind == "f":
            next_obs[found.terminated] = np.nan_to_num(next_obs[found.terminated], posinf=0, neginf=0)
        # Blanks at terminations make a column of ids float.
        same_type = next_obs.astype(arrays["obs"].dtype, copy=False)
        return same_type if (same_type == next_obs).all() else next_obs, np.ones(count, bool)
    next_obs = arrays["obs"][np.where(found.following < 0, found.rows, found.following)]
    return next_obs.reshape(count, -1), (found.following >= 0) | found.terminated


def _audit(found: Episodes, known: np.ndarray, gamma: float) -> Audit:
    episodes, terminations = int(found.last.sum()), int(found.terminated.sum())
    reward = found.column("reward").astype(float)
    cut = {} if known.all() else {"no next observation, before a time limit or a gap": int((~known).sum())}
    return Audit(
        rows=len(found.table.arrays["reward"]),
        transitions=int(known.sum()),
        episodes=episodes,
        terminations=terminations,
        time_limits=episodes - terminations,
        dropped=found.dropped | cut,
        mean_return=float(reward @ float(gamma) ** steps_within(found.last) / episodes),
        mean_total_reward=float(reward.sum() / episodes),
        gamma=gamma,
        columns=found.table.sources,
        notes=tuple(found.notes),
        guesses=tuple(found.guesses),
    )
