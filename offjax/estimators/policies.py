"""A user's policy, whatever it returns, as a distribution over actions."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.data.distinct import distinct, index_in, is_whole
from offjax.data.log import Log
from offjax.errors import InputError, unknown

Policy = Callable[..., Any] | str

BATCH_ROWS = 1 << 16
PROBE_ROWS = 4096
DRAWS = 4  # of a sampler, at each of a log's rows
START_DRAWS = 256  # at least, over all starts
MOST_ACTIONS = 4096


class Choices(NamedTuple):
    """At each of n observations, m actions and their probabilities."""

    actions: np.ndarray  # (n, m) or (n, m, k)
    probabilities: np.ndarray  # (n, m)

    def at(self, rows: np.ndarray | slice) -> "Choices":
        return Choices(self.actions[rows], self.probabilities[rows])

    def at_most(self, count: int, rng: np.random.Generator) -> "Choices":
        """The same distribution on average, by systematic sampling."""
        if self.probabilities.shape[1] <= count:
            return self
        total, offset = self.probabilities.cumsum(1), rng.random((len(self.actions), 1))
        picks = np.stack([(total[:, :-1] <= (draw + offset) / count).sum(1) for draw in range(count)], 1)
        return _equally(self.actions[np.arange(len(picks))[:, None], picks])


class Target:
    """The policy to evaluate. `levels` lists the possible actions, or is None if they are continuous."""

    def __init__(self, policy: Policy, log: Log, seed: int = 0) -> None:
        self._log, self._policy, self._seed, self._calls = log, policy, seed, 0
        self.is_logged = isinstance(policy, str) and policy == "logged"
        self._logged = distinct(log.action)
        if len(self._logged) <= MOST_ACTIONS:
            self._logged = np.unique(self._logged, axis=0)
        repeats = len(self._logged) <= min(MOST_ACTIONS, len(log.action) / 5)
        self._countable = len(self._logged) <= MOST_ACTIONS and (repeats or is_whole(self._logged))
        if isinstance(policy, str):
            if policy not in ("uniform", "logged"):
                raise unknown("policy", policy, ("uniform", "logged"))
            self.levels = self._logged if self._countable else None
            self._returns_probabilities, self.samples = self._countable, not self._countable
            return
        if not callable(policy):
            raise InputError(f"a policy is a function of observations, not a {type(policy).__name__}")
        obs = log.obs[:: -(-len(log.obs) // PROBE_ROWS)]
        first = self._call(obs)
        self._returns_probabilities = log.action[0].size == 1 and first[0].size > 1
        self.samples = not self._returns_probabilities and (
            _takes_key(policy) or not np.array_equal(first, self._call(obs))
        )
        self.levels = self._ids(first.shape[-1]) if self._returns_probabilities else self._levels(first)

    def choices(self, obs: np.ndarray, draws: int = DRAWS) -> Choices:
        parts = [self._choose(obs[at : at + BATCH_ROWS], draws) for at in range(0, len(obs), BATCH_ROWS)]
        if not self._returns_probabilities:
            return _equally(np.concatenate(parts))
        assert self.levels is not None
        return Choices(np.broadcast_to(self.levels, (len(obs), *self.levels.shape)), np.concatenate(parts))

    def along_log(self, starts: np.ndarray) -> tuple[Choices, Choices, Choices]:
        """The choices at each row's observation, at its next observation, and at the starts."""
        log = self._log
        if self.is_logged:
            # An episode's last action stands in for the one that would have followed it.
            now = _equally(log.action[:, None])
            return now, now.at(np.arange(len(log.last)) + ~log.last), now.at(log.step == 0)
        following = self.choices(np.where(log.terminated[:, None], log.obs, log.next_obs))
        return (
            self.choices(log.obs),
            following.at_most(DRAWS, np.random.default_rng(self._seed)),
            self.choices(starts, max(DRAWS, START_DRAWS // len(starts))),
        )

    def _choose(self, obs: np.ndarray, draws: int) -> np.ndarray:
        if self._returns_probabilities:
            return _checked_probabilities(self._call(obs))
        count = draws if self.samples else 1
        copies = max(1, min(count, BATCH_ROWS // len(obs)))
        drawn = [self._as_actions(self._call(obs.repeat(copies, 0))) for _ in range(count // copies)]
        return np.concatenate([part.reshape(len(obs), copies, *part.shape[1:]) for part in drawn], 1)

    def _call(self, obs: np.ndarray) -> np.ndarray:
        self._calls += 1
        if isinstance(self._policy, str):
            if self.levels is not None:
                return np.full((len(obs), len(self.levels)), 1 / len(self.levels))
            rng, logged = np.random.default_rng([self._seed, self._calls]), self._log.action
            return rng.uniform(logged.min(0), logged.max(0), (len(obs), *logged.shape[1:]))
        key = {}
        if _takes_key(self._policy):
            key["key"] = jax.random.fold_in(jax.random.key(self._seed), self._calls)
        return call_user("policy", self._policy, obs.reshape(-1, *self._log.obs_shape), **key)

    def _as_actions(self, returned: np.ndarray) -> np.ndarray:
        shape = (len(returned), *self._log.action.shape[1:])
        if returned.size != np.prod(shape):
            raise InputError(
                f"the policy must return actions of shape {shape}, but returned {returned.shape}"
            )
        return returned.reshape(shape)

    def _ids(self, count: int) -> np.ndarray:
        """The actions to which `count` probabilities belong."""
        logged = self._logged
        if is_whole(logged) and logged.min() >= 0 and logged.max() < count:
            return np.arange(count).reshape(-1, *logged.shape[1:])
        if len(logged) == count:
            return logged
        raise InputError(
            f"the policy returned {count} numbers per observation, which were read as probabilities, but the "
            f"log has {len(logged)} different actions, from {logged.min():g} to {logged.max():g}"
        )

    def _levels(self, returned: np.ndarray) -> np.ndarray | None:
        chosen = self._as_actions(returned)
        ids = (
            is_whole(chosen)
            and is_whole(self._logged)
            and {chosen.dtype.kind, self._logged.dtype.kind} != {"f"}
        )
        if self._countable and (ids or (index_in(self._logged, chosen) >= 0).all()):
            return self._logged
        return None


def call_user(kind: str, function: Callable[..., Any], *batch: np.ndarray, **key: Any) -> np.ndarray:
    """One finite row of numbers for each row given. The function gets copies, which it may change."""
    shapes = " and ".join(f"{part.dtype}{list(part.shape)}" for part in batch)
    try:
        returned = np.asarray(function(*(part.copy() for part in batch), **key))
    except Exception as error:
        message = str(error).partition("\n")[0]
        raise InputError(
            f"the {kind} failed on the batch {shapes}: {type(error).__name__}: {message}"
        ) from error
    if returned.dtype.name == "bfloat16":
        returned = returned.astype(np.float32)
    if returned.dtype.kind not in "biuf" or returned.shape[:1] != batch[0].shape[:1]:
        raise InputError(
            f"the {kind} must return a row of numbers for each row of the batch {shapes}, "
            f"but returned {returned.dtype}{list(returned.shape)}"
        )
    if not (finite := np.isfinite(returned).reshape(len(returned), -1).all(1)).all():
        raise InputError(
            f"the {kind} returned NaN or infinity at the observation {batch[0][finite.argmin()]}"
        )
    return returned.astype(np.int32) if returned.dtype == bool else returned


def _takes_key(policy: Callable[..., Any]) -> bool:
    try:
        key = inspect.signature(policy).parameters.get("key")
    except ValueError:  # some built-in functions have no signature
        return False
    return key is not None and key.kind != key.POSITIONAL_ONLY


def _equally(actions: np.ndarray) -> Choices:
    return Choices(actions, np.broadcast_to(1 / actions.shape[1], actions.shape[:2]))


def _checked_probabilities(returned: np.ndarray) -> np.ndarray:
    rows = returned.reshape(len(returned), -1).astype(float)
    if (bad := (rows < 0).any(1) | (abs(rows.sum(1) - 1) > 1e-2)).any():
        raise InputError(
            "the policy must return one action, or probabilities that sum to 1, for each observation, "
            f"but returned {rows[bad.argmax()].round(4)}; logits need a softmax, and Q-values an argmax"
        )
    return rows / rows.sum(1, keepdims=True)
