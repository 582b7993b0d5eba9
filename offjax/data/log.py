"""A user's log as transitions in episodes, with an audit of what was read."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from offjax.data.actions import ActionCoding
from offjax.data.assembly import audit_of, described, observations
from offjax.data.audit import Audit
from offjax.data.coding import Coding, Field
from offjax.data.distinct import index_in
from offjax.data.episodes import Ends, Layout
from offjax.data.episodes.ends import keep_final_rewards
from offjax.data.episodes.stages import find_decisions, find_episodes
from offjax.data.episodes.steps import Steps, episode_numbers, steps_within
from offjax.data.matching import matched, recoded
from offjax.data.propensities import logged_propensities
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.formats import LogLike, read_table
from offjax.data.readers.table import TARGET
from offjax.data.scores import ScoredTarget, scored_target, target_roles
from offjax.errors import InputError, unknown


@dataclasses.dataclass(frozen=True)
class Log:
    """Transitions, an episode at a time. `next_obs` is finite, but means nothing where `terminated`.

    Text and blanks are coded as numbers. `shown_obs` and `shown_actions` give the log's own values back.
    """

    obs: np.ndarray  # (n, obs_dim), in the file's own type
    action: np.ndarray  # (n,) or (n, k)
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray  # 0, 1, 2, ... in rising order
    propensity: np.ndarray | None  # the logger's probability, or density, of each action
    audit: Audit
    obs_coding: Coding
    action_coding: ActionCoding
    targets: Mapping[str, ScoredTarget]  # by "column:NAME"; their columns are the last of `obs`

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

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """Of one observation in the file, which is how a policy sees it."""
        return self.obs_coding.shape

    @property
    def obs_names(self) -> tuple[str, ...] | None:
        """A name for each column of `obs`, if the file gives them."""
        fields = self._fields
        if len(fields) == 1 and fields[0].size > 1:
            return None
        return tuple(name for field in fields for name in field.coded_names())

    @property
    def categorical(self) -> np.ndarray:
        """Whether each column of `obs` is a flag, 0 or 1, for a text category or a missing value."""
        return np.concatenate([np.arange(field.width) >= field.width - field.flags for field in self._fields])

    @property
    def scored_columns(self) -> np.ndarray:
        """Whether each column of `obs` holds a target's answer, and is no part of the logged observation."""
        return np.arange(self.obs.shape[1]) >= self.obs_coding.width

    @property
    def action_labels(self) -> tuple[str, ...] | None:
        """The text for which each action id stands, if the log's action is one column of text."""
        field, *others = self.action_coding.logged.fields
        return None if others else field.labels

    @property
    def _fields(self) -> list[Field]:
        codings = (self.obs_coding, *(target.coding for target in self.targets.values()))
        return [field for coding in codings for field in coding.fields]

    def shown_obs(self, obs: np.ndarray) -> Any:
        """Rows like those of `obs`, logged or simulated, as a user's function must see them."""
        coding = self.obs_coding
        return coding.shown(coding.decode(obs.reshape(len(obs), -1)[:, : coding.width]))

    def coded_obs(self, shown: Any) -> np.ndarray:
        """A user's batch of observations as rows like those of `obs`."""
        coded = self.obs_coding.encode(self.obs_coding.read(shown))
        if not self.targets:
            return coded
        found = index_in(self.obs[:, ~self.scored_columns], coded)
        if (found < 0).any():
            raise InputError("a target that is given as columns is known only at the log's own observations")
        return self.obs[found]

    def scored(self, policy: str) -> ScoredTarget:
        """The policy "column:NAME", as a function of rows like those of `obs`."""
        if policy not in self.targets:
            raise InputError(f"this log was read without {policy!r}; pass targets=[{policy!r}] to read_log")
        return self.targets[policy]

    def shown_actions(self, action: np.ndarray) -> Any:
        """Rows like those of `action`, as a user's function must see them."""
        return self.action_coding.shown(action)

    def coded_actions(self, returned: Any) -> np.ndarray:
        """What a policy returned, with text as ids. Probabilities come in the order of the ids."""
        return self.action_coding.coded(returned)


def read_log(
    source: LogLike,
    *,
    columns: ColumnMap | None = None,
    ends: Ends = "auto",
    time_limit: int | None = None,
    layout: Layout = "auto",
    bandit: bool = False,
    targets: Sequence[str] = (),
    gamma: float = 0.99,
) -> Log:
    """Read a file, a folder, a DataFrame or a dict of arrays.

    `columns` maps roles to the log's names, as in `{"reward": "profit", "obs": ["x", "y"]}`. In a log that
    does not flag both kinds of end, `ends` says what its ends are, and `time_limit` the length at which
    episodes were cut. `layout` says what the rows around an end hold. With `bandit`, each row is one
    decision. `targets` lists policies such as "column:new_action", whose answers are columns of the log.
    `gamma` serves only the audit's mean return.

    >>> read_log({"action": ["a", "b"], "reward": [1.0, 3.0]}, bandit=True).audit.mean_return
    2.0
    """
    if ends not in get_args(Ends):
        raise unknown("reading of ends", ends, get_args(Ends))
    if layout not in get_args(Layout):
        raise unknown("layout", layout, get_args(Layout))
    if time_limit is not None and time_limit < 1:
        raise InputError(f"the time limit must be at least 1 step, but is {time_limit}")
    if bandit and (ends, time_limit, layout) != ("auto", None, "auto"):
        raise InputError("a bandit's log has no episodes, so it takes no ends, time limit or layout")
    wanted = [name.removeprefix(TARGET) for name in ([targets] if isinstance(targets, str) else targets)]
    table = read_table(source, columns or {}, bandit, wanted)
    steps = find_decisions(table) if bandit else find_episodes(table, ends, time_limit, layout)
    return _transitions(steps, ends, gamma)


def _transitions(steps: Steps, ends: Ends, gamma: float) -> Log:
    table = steps.table
    if table.has("next_obs"):
        steps.trusts_next_obs &= ~table.blank("next_obs")[steps.rows]
    has_next = steps.following >= 0
    if not target_roles(steps):  # a target's answer at the next observation is in the following row
        has_next |= steps.trusts_next_obs
    keep_final_rewards(steps, has_next, ends)
    known = has_next | steps.terminated
    if not known.any():
        raise InputError(
            "no row has a next observation or a termination; add a next_obs column, or pass --bandit"
        )
    propensity = logged_propensities(steps)
    audit = audit_of(steps, known, gamma)
    episode = episode_numbers(steps.last)[known]
    steps.drop(~known, "no next observation", as_next_obs=True)
    following = np.where(steps.following < 0, steps.rows, steps.following)
    coding, obs, next_obs = observations(steps, following)
    targets = {}
    for role in target_roles(steps):
        targets[role], scores = scored_target(steps, role, obs.shape[1])
        obs, next_obs = np.hstack([obs, scores[steps.rows]]), np.hstack([next_obs, scores[following]])
    actions = ActionCoding(table.codings["action"])
    return Log(
        obs=obs,
        action=actions.from_raw(table.arrays["action"][steps.acting]),
        reward=steps.reward,
        next_obs=next_obs,
        terminated=steps.terminated,
        episode=np.cumsum(np.diff(episode, prepend=episode[0]) != 0),
        propensity=None if propensity is None else propensity[known],
        audit=dataclasses.replace(audit, notes=(*audit.notes, *described(coding))),
        obs_coding=coding,
        action_coding=actions,
        targets=targets,
    )


def scored_among(policies: Iterable[Any]) -> list[str]:
    """Those of these policies whose answers are columns of the log, for `read_log`."""
    return [policy for policy in policies if isinstance(policy, str) and policy.startswith(TARGET)]


def aligned(logs: Mapping[str, Log]) -> dict[str, Log]:
    """The same logs with their columns in one order, and one code for each category."""
    if len(logs) < 2:
        return dict(logs)
    both = {name: np.vstack([log.obs, log.next_obs]) for name, log in logs.items()}
    coding, coded = recoded(
        {name: log.obs_coding for name, log in logs.items()},
        {name: both[name][:, ~log.scored_columns] for name, log in logs.items()},
        "observations",
    )
    targets = {}
    for role, target in next(iter(logs.values())).targets.items():
        scores, more = recoded(
            {name: log.targets[role].coding for name, log in logs.items()},
            {name: both[name][:, log.targets[role].columns] for name, log in logs.items()},
            "target's columns",
        )
        columns = slice(coded[0].shape[1], coded[0].shape[1] + scores.width)
        targets[role] = dataclasses.replace(target, coding=scores, columns=columns)
        coded = [np.hstack(pair) for pair in zip(coded, more, strict=True)]
    actions, taken = matched(
        {name: log.action_coding.logged for name, log in logs.items()},
        {name: log.action for name, log in logs.items()},
        "actions",
    )
    shared = ActionCoding(actions)
    return {
        name: dataclasses.replace(
            log,
            obs=rows[: len(action)],
            next_obs=rows[len(action) :],
            action=shared.from_raw(action),
            obs_coding=coding,
            action_coding=shared,
            targets=targets,
        )
        for (name, log), rows, action in zip(logs.items(), coded, taken, strict=True)
    }
