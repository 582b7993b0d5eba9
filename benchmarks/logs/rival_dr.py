"""Plain weighted doubly robust (Thomas and Brunskill, 2016), given the true propensities.

Its Q is cross-fitted by fitted Q-iteration, on counts or on random Fourier features for each action.
"""

import numpy as np
from controllers import Controller
from scipy import sparse
from simulation import GAMMA, Columns

WAVES = 128
RIDGE = 1e-4
ROUNDS = 500


def doubly_robust(log: Columns, policy: Controller) -> float:
    """NaN for continuous actions, where a deterministic target has no importance ratio."""
    if np.isnan(log["propensity"]).any():
        return np.nan
    action, last = log["action"], log["terminated"] | log["truncated"]
    episode = np.cumsum(last) - last
    step = np.arange(len(last)) - np.flatnonzero(np.roll(last, 1))[episode]
    now, later = (_probabilities(policy(log[name]), action.max() + 1) for name in ("obs", "next_obs"))
    q, next_q = _cross_fitted(log, later, episode % 2 == 1)
    errors = log["reward"] + GAMMA * ~log["terminated"] * (next_q * later).sum(1)
    errors -= q[np.arange(len(q)), action]
    # An episode that has ended keeps its last weight.
    ratio, padded = np.ones((episode[-1] + 1, step.max() + 1)), np.zeros((episode[-1] + 1, step.max() + 1))
    ratio[episode, step], padded[episode, step] = now[np.arange(len(q)), action] / log["propensity"], errors
    weight = ratio.cumprod(1)
    correction = (weight * padded).sum(0) / np.maximum(weight.sum(0), 1e-300)
    return float((q * now).sum(1)[step == 0].mean() + correction @ GAMMA ** np.arange(len(correction)))


def _probabilities(chosen: np.ndarray, count: int) -> np.ndarray:
    return chosen if chosen.ndim == 2 else np.eye(count)[chosen]


def _features(log: Columns) -> list[np.ndarray]:
    obs, rng = log["obs"], np.random.default_rng(0)
    if obs.ndim == 1:
        states = sparse.eye_array(max(obs.max(), log["next_obs"].max()) + 1, format="csr")
        return [states[log[name]] for name in ("obs", "next_obs")]
    waves, phases = rng.normal(0, obs.shape[1] ** -0.5, (obs.shape[1], WAVES)), rng.uniform(0, 6.3, WAVES)
    standard = ((log[name] - obs.mean(0)) / np.maximum(obs.std(0), 1e-9) for name in ("obs", "next_obs"))
    return [np.c_[np.full(len(x), 30), x, np.cos((x @ waves + phases).astype(np.float32))] for x in standard]


def _cross_fitted(log: Columns, later: np.ndarray, odd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q of every action at each row's observation and next observation, within what the rewards allow."""
    (x, next_x), count = _features(log), later.shape[1]
    q, next_q = np.zeros((2, *later.shape))
    going_on = GAMMA * later * ~log["terminated"][:, None]
    for half in (odd, ~odd):
        backup, gain = [], []
        for action in range(count):
            rows = np.flatnonzero(~half & (log["action"] == action))
            gram = _dense(x[rows].T @ x[rows])
            gram += (1e-6 if sparse.issparse(x) else RIDGE * max(len(rows), 1)) * np.eye(len(gram))
            cross = [_dense(x[rows].T @ (next_x[rows] * going_on[rows, b, None])) for b in range(count)]
            backup.append(np.linalg.solve(gram, np.hstack(cross)))
            gain.append(np.linalg.solve(gram, x[rows].T @ log["reward"][rows]))
        backup, gain = np.vstack(backup), np.concatenate(gain)
        backup, theta = sparse.csr_array(backup) if sparse.issparse(x) else backup, gain
        for _ in range(ROUNDS):
            # A diverging iteration stops at its last sane round.
            if abs(x[:256] @ (updated := gain + backup @ theta).reshape(count, -1).T).max() > 2 * _most(log):
                break
            theta = updated
        q[half], next_q[half] = (
            part[np.flatnonzero(half)] @ theta.reshape(count, -1).T for part in (x, next_x)
        )
    return q.clip(-_most(log), _most(log)), next_q.clip(-_most(log), _most(log))


def _most(log: Columns) -> float:
    return abs(log["reward"]).max() / (1 - GAMMA)


def _dense(matrix: np.ndarray) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
