"""A policy, whatever its function returns, as a distribution over actions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.distinct import distinct
from offjax.data.log import Log, scored_among
from offjax.errors import InputError, unknown
from offjax.spaces import Actions, Array, Box, Discrete, infer_actions, namespace
from offjax.user_function import UserFunction, described

PolicyLike = Callable[..., Any] | str

PROBE_ROWS = 4096
DRAWS = 4  # of a sampler at each row, or from probabilities over more than MAX_EXACT_ACTIONS
MAX_EXACT_ACTIONS = 32
PROBABILITY_SLACK = 1e-2  # how far from 1 rounding may leave a sum
BATCH_ROWS = 1 << 16
BATCH_VALUES = 1 << 22


class Choices(NamedTuple):
    """At each of n observations, m actions and their probabilities."""

    actions: Array  # (n, m) or (n, m, k)
    probabilities: Array  # (n, m)

    def at(self, rows: Array) -> "Choices":
        return Choices(self.actions[rows], self.probabilities[rows])

    def thinned(self, key: jax.Array, draws: int = DRAWS) -> "Choices":
        """Of very many actions, a systematic sample with the same distribution on average."""
        if self.probabilities.shape[1] <= max(draws, MAX_EXACT_ACTIONS):
            return self
        xp, rows = namespace(self.probabilities), len(self.actions)
        total, offset = self.probabilities.cumsum(1)[:, :-1], xp.asarray(jax.random.uniform(key, (rows, 1)))
        picks = xp.stack([(total <= (draw + offset) / draws).sum(1) for draw in range(draws)], 1)
        return equally(self.actions[xp.arange(rows)[:, None], picks])


def equally(actions: Array) -> Choices:
    return Choices(actions, namespace(actions).broadcast_to(1 / actions.shape[1], actions.shape[:2]))


@dataclasses.dataclass(frozen=True)
class Policy:
    """It takes a log's NumPy rows and a simulator's traced ones alike.

    `answer(params, key, obs)` gives actions in the space's shape, or probabilities that sum to 1.
    """

    answer: Callable[[Any, jax.Array, Array], Array]
    actions: Actions
    kind: Literal["deterministic", "probabilities", "sampler"] = "deterministic"
    params: Any = ()
    source: UserFunction | None = None

    def with_params(self, params: Any) -> "Policy":
        return dataclasses.replace(self, params=params)

    def sample(self, key: jax.Array, obs: Array) -> Array:
        answer = self.answer(self.params, key, obs)
        if self.kind != "probabilities":
            return answer
        picked = jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(answer))
        action = namespace(obs).asarray(self.actions.levels)[picked]
        # In a trace improper probabilities are NaN, and must not pass for a choice of the first action.
        return action if namespace(obs) is np else jnp.where(jnp.isnan(answer).any(1), -1, action)

    def distribution(self, key: jax.Array, obs: Array, draws: int = DRAWS) -> Choices:
        """Exact, unless the policy only samples."""
        xp = namespace(obs)
        if self.kind == "probabilities":
            levels = xp.asarray(self.actions.levels)
            return Choices(
                xp.broadcast_to(levels, (len(obs), *levels.shape)), self.answer(self.params, key, obs)
            )
        count = draws if self.kind == "sampler" else 1
        drawn = self.answer(self.params, key, obs if count == 1 else xp.repeat(obs, count, 0))
        return equally(drawn.reshape(len(obs), count, *drawn.shape[1:]))

    def along(self, key: jax.Array, obs: np.ndarray, draws: int = DRAWS, thin: bool = True) -> Choices:
        """`distribution` at any number of rows on the host, a batch at a time."""
        width = {"probabilities": self.actions.n, "sampler": BATCH_VALUES // BATCH_ROWS * draws}.get(
            self.kind, 1
        )
        size, parts = max(1, min(BATCH_ROWS, BATCH_VALUES // width)), []
        for first in range(0, len(obs), size):
            draw_key, thin_key = jax.random.split(jax.random.fold_in(key, first))
            choices = self.distribution(draw_key, obs[first : first + size], draws)
            parts.append(choices.thinned(thin_key, draws) if thin else choices)
        if len(parts) == 1:
            return parts[0]
        probabilities = np.concatenate([part.probabilities for part in parts])
        if probabilities.shape[1] == self.actions.n and self.kind == "probabilities":
            return Choices(
                np.broadcast_to(parts[0].actions[0], (len(obs), *parts[0].actions.shape[1:])), probabilities
            )
        return Choices(np.concatenate([part.actions for part in parts]), probabilities)


def uniform_policy(actions: Actions) -> Policy:
    def answer(_: Any, key: jax.Array, obs: Array) -> Array:
        if isinstance(actions, Box):
            return namespace(obs).asarray(actions.sample(key, len(obs)))
        return namespace(obs).full((len(obs), actions.n), 1 / actions.n)

    return Policy(answer, actions, "sampler" if isinstance(actions, Box) else "probabilities")


def policy_in(actions: Actions, policy: PolicyLike, obs: np.ndarray, name: str = "the policy") -> Policy:
    """A user's policy for a known space, such as a simulator's, tried on `obs`."""
    if isinstance(policy, str):
        return _named(policy, actions)
    return _checked(UserFunction(name, policy, (obs,)), actions)


def policy_on(logs: Sequence[Log], policy: PolicyLike, name: str = "the policy") -> Policy:
    """A user's policy, with the space that it and the logs' actions imply."""
    log, rows = logs[0], sum(len(one.action) for one in logs)
    logged = distinct(np.concatenate([one.action for one in logs]))
    probe = (log.obs[probe_rows(log)],)
    if not isinstance(policy, str):
        function = UserFunction(name, policy, probe, lambda obs: (log.shown_obs(obs),), log.coded_actions)
    elif scored_among([policy]):
        function = UserFunction(name, log.scored(policy), probe, coded=log.coded_actions)
    else:
        return _named(policy, infer_actions(logged, rows))
    return _checked(function, infer_actions(logged, rows, function.answers))


def probe_rows(log: Log) -> slice:
    return slice(None, None, -(-len(log.obs) // PROBE_ROWS))


def _named(name: str, actions: Actions) -> Policy:
    if name != "uniform":
        raise unknown("policy", name, ("uniform", "logged"))
    return uniform_policy(actions)


def _checked(function: UserFunction, actions: Actions) -> Policy:
    one_number = int(np.prod(actions.shape)) == 1
    if one_number and not isinstance(actions, Box) and function.answers[0].size == actions.n > 1:
        kind: Any = "probabilities"
        read = functools.partial(_as_probabilities, function.name)
    else:
        kind = "sampler" if function.takes_key or function.draws_its_own_noise else "deterministic"
        read = functools.partial(_as_actions, function.name, actions)
    read(function.answers)
    return Policy(lambda _, key, obs: read(function(key, obs)), actions, kind, source=function)


def _as_probabilities(name: str, answer: Array) -> Array:
    """Nothing can raise in a trace, so there an improper row becomes NaN."""
    xp = namespace(answer)
    rows = answer.reshape(len(answer), -1).astype(float)
    total = rows.sum(1, keepdims=True)
    improper = (rows < 0).any(1, keepdims=True) | (abs(total - 1) > PROBABILITY_SLACK)
    if xp is np and improper.any():
        raise InputError(
            f"{name} must return one action, or probabilities that sum to 1, for each observation, but "
            f"returned {rows[improper.argmax()].round(4)}; logits need a softmax, and Q-values an argmax"
        )
    return xp.where(improper, xp.nan, rows / total)


def _as_actions(name: str, actions: Actions, answer: Array) -> Array:
    shape = (len(answer), *actions.shape)
    if answer.size != np.prod(shape):
        also = f" or probabilities of shape {len(answer), actions.n}" if isinstance(actions, Discrete) else ""
        raise InputError(f"{name}: expected actions of shape {shape}{also}, but got {described(answer)}")
    if not isinstance(actions, Discrete):
        return answer.reshape(shape)
    if namespace(answer) is np and not np.isin(answer, actions.levels).all():
        got = f"{described(answer)} from {answer.min():g} to {answer.max():g}"
        raise InputError(f"{name}: expected actions 0 to {actions.n - 1}, but got {got}")
    return answer.reshape(shape).astype(np.int32)
