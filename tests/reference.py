"""Independent NumPy answers, and the datasets that several test files share."""

import numpy as np


def random_rows(seed, n=200, d=5, ends=0.1):
    """Rows whose next features are a contraction of the current ones, plus noise: FQI is stable on them."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, d))
    y = 0.6 * x @ np.linalg.qr(rng.standard_normal((d, d)))[0] + 0.3 * rng.standard_normal((n, d))
    return x.astype("f4"), y.astype("f4"), rng.standard_normal(n).astype("f4"), rng.random(n) < ends


def network_rows(seed, n=4000, d=48):
    """Features of a random network along a slow trajectory: large, and as ill-conditioned as trained ones."""
    rng = np.random.default_rng(seed)
    angle = 0.05 * np.arange(n + 1) + 0.01 * rng.standard_normal(n + 1).cumsum()
    hidden = np.stack([np.cos(angle), np.sin(angle), np.ones(n + 1)], 1)
    for width in (d, d):
        hidden = hidden @ rng.standard_normal((hidden.shape[1], width)) + rng.standard_normal(width)
        hidden = np.maximum(hidden, 0.1 * hidden)
    hidden = hidden.astype("f4")
    return hidden[:-1], hidden[1:], (1 + np.cos(angle[:-1])).astype("f4"), np.zeros(n, bool)


def means(x, y, r, terminated, weight=None):
    x, y, r = (np.asarray(column, float) for column in (x, y, r))
    y = np.where(np.asarray(terminated)[:, None], 0, y)
    w = np.ones(len(x)) if weight is None else np.asarray(weight, float)
    w = w / w.sum()
    return (x.T * w) @ x, (x.T * w) @ y, (y.T * w) @ y, (x.T * w) @ r


def lstd(rows, gamma, ridge):
    cov, cross, _, b = means(*rows)
    return np.linalg.solve(cov + ridge * np.eye(len(b)) - gamma * cross, b)


def fqi_path(rows, gamma, ridge, rounds):
    cov, cross, _, b = means(*rows)
    solved = np.linalg.solve(cov + ridge * np.eye(len(b)), np.column_stack([gamma * cross, b]))
    path = [np.zeros(len(b))]
    for _ in range(rounds):
        path.append(solved[:, :-1] @ path[-1] + solved[:, -1])
    return np.array(path[1:])
