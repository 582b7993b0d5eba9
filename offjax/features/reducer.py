"""Transitions to moments: the one path from any source of rows to the sums that estimators read."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.log import Log
from offjax.data.transitions import Transitions
from offjax.features.feature_map import Features
from offjax.linear.moments import Moments, moments
from offjax.linear.precision import in_float64
from offjax.policy import Choices, Policy
from offjax.spaces import Array, namespace

# On the host every batch is padded to one size, so that each kernel is compiled once.
BATCH_ROWS = 1024
START_DRAWS = 1024  # of a sampler, over all starts; and at least 4 at each


class RegressionRows(NamedTuple):
    """The arguments of `offjax.moments`."""

    phi: Array
    next_phi: Array
    reward: Array
    terminated: Array
    weight: Array


def expected_features(features: Features, obs: Array, choices: Choices) -> Array:
    """The mean over the policy's actions, taken one action at a time to keep memory flat."""
    options = choices.actions.swapaxes(0, 1), choices.probabilities.T
    if len(options[0]) == 1:
        return features(obs, options[0][0])
    if namespace(obs) is np:
        terms = (share[:, None] * features(obs, action) for action, share in zip(*options, strict=True))
        return functools.reduce(np.add, terms)

    def add(total: jax.Array, option: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        action, share = option
        return total + share[:, None] * features(obs, action), None

    return jax.lax.scan(add, jnp.zeros_like(jax.eval_shape(features, obs, options[0][0])), options)[0]


def bootstrap_obs(rows: Transitions) -> Array:
    """Where the target acts next. After a termination that may be no valid input, and does not count."""
    return namespace(rows.obs).where(rows.terminated[:, None], rows.obs, rows.next_obs)


def regression_rows(
    features: Features, rows: Transitions, next_choices: Choices, weight: Array
) -> RegressionRows:
    phi = features(rows.obs, rows.action)
    next_phi = expected_features(features, bootstrap_obs(rows), next_choices)
    return RegressionRows(phi, next_phi, rows.reward, rows.terminated, weight * ~rows.nonfinite)


def logged_transitions(log: Log) -> Transitions:
    never = np.zeros(len(log.reward), bool)
    truncated = log.last & ~log.terminated
    return Transitions(log.obs, log.action, log.reward, log.next_obs, log.terminated, truncated, never)


def next_choices(target: Policy, rows: Transitions, seed: int) -> Choices:
    return target.along(jax.random.fold_in(jax.random.key(seed), 1), bootstrap_obs(rows))


def start_choices(target: Policy, starts: np.ndarray, seed: int) -> Choices:
    draws = max(4, START_DRAWS // len(starts))
    return target.along(jax.random.fold_in(jax.random.key(seed), 2), starts, draws)


def reduce_on_host(
    features: Features,
    transitions: Transitions,
    choices: Choices,
    rows: np.ndarray,
    weight: np.ndarray,
    next_cov: bool = True,
) -> Moments:
    """The moments of the numbered `rows`. Only diagnostics read `next_cov`, which is a third of the work."""
    if not len(rows):
        rows, weight = np.zeros(1, int), np.zeros(1)

    def reduce(places: np.ndarray, real: np.ndarray) -> Moments:
        picked = rows[places]
        columns = regression_rows(features, transitions.at(picked), choices.at(picked), weight[places] * real)
        return _sums(columns, next_cov=next_cov)

    return functools.reduce(operator.add, (reduce(*batch) for batch in padded_batches(np.arange(len(rows)))))


def padded_batches(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows in batches of one size, each with the mask of those that are not padding."""
    for first in range(0, len(rows), BATCH_ROWS):
        part = rows[first : first + BATCH_ROWS]
        yield np.resize(part, BATCH_ROWS), np.arange(BATCH_ROWS) < len(part)


@in_float64(widen=False)
def _sums(columns: RegressionRows, *, next_cov: bool) -> Moments:
    m = moments(*columns)
    return m if next_cov else dataclasses.replace(m, next_cov=jnp.zeros_like(m.cov))
