"""Fitting an ensemble: first to the whole log, then more closely to the rows that a target needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.distinct import index_in
from offjax.estimators.history import hidden_state
from offjax.estimators.model import network, screening
from offjax.estimators.model.columns import Inputs, Outputs, inputs_of, outputs_of
from offjax.estimators.model.ensemble import (
    MEMBERS,
    MIN_DEVIATION,
    Ensemble,
    Prediction,
    deviation_from,
    held_out_member,
)
from offjax.estimators.problem import Problem, once

DEPTH = 3
STEPS = (200, 900)  # of each of the two stages
ROWS_PER_STEP = 80  # so that a small log is not learned by heart
MAX_ROWS = 200_000
RESIDUAL_ROWS = 16_384
REFINING_RATE = 0.3  # of the first stage's
BLENDS = (0.0, 0.5, 1.0)
MIN_VARIANCE = 1e-3
MAX_NOISE = 6.0  # deviations


class Fitted(NamedTuple):
    ensemble: Ensemble
    penalties: np.ndarray  # on each input
    reward_residuals: np.ndarray
    doubts: tuple[str, ...]


@once
def fit_to_log(problem: Problem, discrete: bool) -> Fitted:
    rng, inputs = problem.rng("ensemble"), inputs_of(problem, discrete)
    outputs = outputs_of(problem, inputs.longest > 0)
    problem.announce("training the models")
    rows = rng.permutation(len(problem.log.reward))[:MAX_ROWS]
    x, y, _, outcome = _observed(problem, inputs, outputs, rows[: screening.MAX_ROWS])
    outcomes = np.eye(len(outputs.patterns) + 1, dtype=np.float32)[outcome]
    penalties = screening.penalties(x, np.c_[screening.beyond_linear(x, y), y[:, -2:], outcomes])
    penalties[problem.log.obs.shape[1] :] = 0
    # Each outcome starts at its frequency. If no episode ends, an end stays impossible.
    shares = np.r_[outcomes.mean(0)[:-1] + 1 / len(rows), max(problem.log.terminated.mean(), 1e-20)]
    bias = np.r_[np.zeros(2 * y.shape[1]), np.log(shares)]
    members = [network.initial(rng, x.shape[1], DEPTH, bias) for _ in range(MEMBERS)]
    trained = _trained(problem, Ensemble(inputs, outputs, members, y[:0]), penalties, rows, 1.0)
    return _assessed(problem, trained, penalties, rows[:RESIDUAL_ROWS])


def refine(problem: Problem, rough: Fitted, near: np.ndarray, weight: np.ndarray) -> Fitted:
    """Half of each batch is of rows `near` the target's path. Flatter weights keep a few from taking over."""
    rng, total, first = problem.rng("refining"), len(problem.log.reward), rough.ensemble
    count, share = min(total, MAX_ROWS // 2), np.sqrt(weight)
    focus = rng.choice(near, count, p=share / share.sum())
    rows = rng.permutation(np.r_[focus, rng.permutation(total)[:count]])
    second = _trained(problem, first, rough.penalties, rows, REFINING_RATE)
    # A few noisy rows can be learned by heart, so held-out rows say how far to go from the rough fit.
    blends = (first._replace(members=network.blend(first.members, second.members, part)) for part in BLENDS)
    best = min(blends, key=lambda blend: _held_out_loss(problem, blend, focus[:RESIDUAL_ROWS]))
    return _assessed(problem, best, rough.penalties, np.unique(rows[:RESIDUAL_ROWS]))


def _trained(
    problem: Problem, start: Ensemble, penalties: np.ndarray, rows: np.ndarray, rate: float
) -> Ensemble:
    x, y, known, outcome = _observed(problem, start.inputs, start.outputs, rows)
    # Outcomes are standardised too, or a rare end would count for nothing beside the numbers.
    variance = 1 - np.square(np.bincount(outcome) / len(rows)).sum()
    columns = x, y, known, outcome, np.full(len(rows), max(variance, MIN_VARIANCE) ** -0.5, np.float32)
    own = [np.flatnonzero(held_out_member(problem, rows) != member) for member in range(MEMBERS)]
    steps, rng = int(np.clip(len(problem.log.reward) / ROWS_PER_STEP, *STEPS)), problem.rng(f"batches {rate}")
    return start._replace(
        members=network.train(_loss, start.members, columns, own, penalties, steps, rng, rate)
    )


def _held_out(
    problem: Problem, ensemble: Ensemble, rows: np.ndarray
) -> tuple[Prediction, np.ndarray, np.ndarray]:
    """Predictions by the members that left the rows out, their standardised errors, and the true outcomes."""
    log = problem.log
    predicted = ensemble.predict(
        held_out_member(problem, rows), log.obs[rows], log.action[rows], log.step[rows]
    )
    _, y, known, outcome = _observed(problem, ensemble.inputs, ensemble.outputs, rows)
    return predicted, (y - predicted.mean) * known, outcome


def _held_out_loss(problem: Problem, ensemble: Ensemble, rows: np.ndarray) -> float:
    """The negative log-likelihood of a row, if each number's errors had one variance."""
    predicted, errors, outcome = _held_out(problem, ensemble, rows)
    chances = np.c_[predicted.pattern * predicted.going_on[:, None], 1 - predicted.going_on]
    outcomes = -np.log(chances[np.arange(len(rows)), outcome] + 1e-12).mean()
    return float(outcomes + np.log(np.square(errors).mean(0) + MIN_DEVIATION**2) @ (errors != 0).mean(0) / 2)


def _assessed(problem: Problem, ensemble: Ensemble, penalties: np.ndarray, rows: np.ndarray) -> Fitted:
    predicted, errors, _ = _held_out(problem, ensemble, rows)
    on = ~problem.log.terminated[rows]
    noise = np.clip(errors / predicted.deviation, -MAX_NOISE, MAX_NOISE)[on] if on.any() else 0 * errors[:1]
    return Fitted(
        ensemble._replace(noise=noise - noise.mean(0)),
        penalties,
        problem.log.reward[rows] - predicted.reward,
        _hidden_state(problem, ensemble, rows, errors),
    )


def _observed(problem: Problem, inputs: Inputs, outputs: Outputs, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's inputs, its standardised numbers, the mask of those it shows, and its pattern or end."""
    log, ended = problem.log, problem.log.terminated[rows]
    after = log.next_obs[rows].astype(float)
    numbers = np.c_[(after - log.obs[rows])[:, outputs.numbers], log.reward[rows], log.reward[rows]]
    known = np.c_[np.tile(~ended[:, None], len(outputs.numbers) + 1), ended] & (outputs.scale.deviation > 0)
    for number, flag in outputs.blanks:
        known[:, :-2][:, outputs.numbers == number] &= after[:, [flag]] == 0
    pattern = index_in(outputs.patterns, after[:, outputs.categories]) if len(outputs.categories) else 0
    outcome = np.where(ended, len(outputs.patterns), np.maximum(pattern, 0)).astype(np.int32)
    x = inputs(log.obs[rows], log.action[rows], log.step[rows])
    return x, outputs.scale.standard(numbers * known) * known, known, outcome


def _loss(
    params: network.Params,
    x: jax.Array,
    y: jax.Array,
    known: jax.Array,
    outcome: jax.Array,
    weight: jax.Array,
) -> jax.Array:
    """Gaussian likelihoods, each weighted by its detached deviation (Seitzer et al., 2022)."""
    mean, raw, logits = jnp.split(network.forward(params, x), [y.shape[1], 2 * y.shape[1]], 1)
    deviation = deviation_from(raw)
    numbers = jax.lax.stop_gradient(deviation) * (jnp.square((mean - y) / deviation) / 2 + jnp.log(deviation))
    outcomes = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(outcome, logits.shape[1])).sum(1)
    return ((numbers * known).sum(1) + weight * outcomes).mean()


def _hidden_state(
    problem: Problem, ensemble: Ensemble, rows: np.ndarray, errors: np.ndarray
) -> tuple[str, ...]:
    log, later = problem.log, problem.log.step[rows] > 0
    if problem.one_step or not len(rows := rows[later]):
        return ()
    change = log.obs[rows].astype(float) - log.obs[rows - 1]
    past = np.c_[change, ensemble.inputs.action(log.action[rows - 1]), log.reward[rows - 1]]
    return hidden_state(past, errors[later], np.ones(errors.shape[1]))
