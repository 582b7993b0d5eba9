"""The public kernels beside float64 baselines: NumPy and SciPy on a CPU, PyTorch on a GPU."""

import functools
from typing import Any

import jax
import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits
from timing import Timed, beside, header, row, timed

import offjax

GAMMA, ROUNDS, EVERY = 0.99, 1000, 10
RIDGES = np.array([1e-1, 1e-2, 1e-3, 1e-4, 1e-8])
ON_GPU = jax.default_backend() == "gpu"


def make_sources(rows: int, d: int) -> list[tuple[np.ndarray, ...]]:
    """Two sources of correlated float32 features that drift slowly, as a network's do along a trajectory."""
    rng = np.random.default_rng(d)
    mixing = rng.standard_normal((d, d)) * np.geomspace(1, 1e-2, d)[:, None]
    sources = []
    for memory in (0.98, 0.9):
        now = rng.standard_normal((rows // 2, d))
        later = memory * now + np.sqrt(1 - memory**2) * rng.standard_normal(now.shape)
        sources.append(tuple(part.astype("f4") for part in (now @ mixing, later @ mixing, now[:, 0])))
    return sources


@jax.jit
def ours(sources: Any, mixtures: jax.Array) -> tuple[jax.Array, jax.Array]:
    def solve(m: offjax.Moments) -> tuple[Any, jax.Array]:
        return offjax.fqi(m, GAMMA, RIDGES, ROUNDS, EVERY).path, offjax.lstd(m, GAMMA, RIDGES).theta

    mixed = offjax.mix(offjax.stack([offjax.moments(*source) for source in sources]), mixtures)
    return jax.vmap(solve)(mixed) if ON_GPU else jax.lax.map(solve, mixed)


def expert(xp: Any, sources: Any, mixtures: Any) -> tuple[Any, Any]:
    """Each source reduced once, then all cells advanced together as batched matrix-vector products."""
    reduced = []
    for x, y, r in ([xp.asarray(part, dtype=xp.float64) for part in source] for source in sources):
        reduced.append(xp.concatenate([x.T @ x, GAMMA * (x.T @ y), (r @ x)[:, None]], 1))
    d, on = len(reduced[0]), {"dtype": xp.float64, "device": reduced[0].device}
    shares = xp.asarray(mixtures / (mixtures @ [len(r) for *_, r in sources])[:, None], **on)
    means = xp.tensordot(shares, xp.stack(reduced), 1)[:, None]
    ridged = means[..., :d] + xp.asarray(RIDGES[:, None, None] * np.eye(d), **on)
    regressed = xp.linalg.solve(ridged, means[..., d:])
    operator, offset = regressed[..., :d] + 0, regressed[..., d:] + 0  # contiguous
    theta, path = xp.zeros_like(offset), []
    for _ in range(ROUNDS // EVERY):
        for _ in range(EVERY):
            theta = operator @ theta + offset
        path.append(theta[..., 0])
    return xp.stack(path, 2), xp.linalg.solve(ridged - means[..., d:-1], means[..., -1:])[..., 0]


def literal_cell(xp: Any, sources: Any, weights: np.ndarray, ridge: float) -> tuple[Any, Any]:
    """One cell as the papers print it: every round is a regression over all rows."""
    scales = np.sqrt(weights / (weights @ [len(r) for *_, r in sources]))
    x, y, r = (
        xp.concatenate(
            [float(s) * xp.asarray(p, dtype=xp.float64) for s, p in zip(scales, parts, strict=True)]
        )
        for parts in zip(*sources, strict=True)
    )
    shift = ridge * xp.eye(x.shape[1], dtype=xp.float64, device=x.device)
    projection, theta = xp.linalg.solve(x.T @ x + shift, x.T), xp.zeros_like(x[0])
    for _ in range(ROUNDS):
        theta = projection @ (r + GAMMA * (y @ theta))
    return theta, xp.linalg.solve(x.T @ (x - GAMMA * y) + shift, r @ x)


def agree(found: Any, expected: Any) -> None:
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4 * np.abs(other[np.isfinite(other)]).max())


def baseline(solver: Any, sources: Any, *grid: Any) -> Any:
    """A function that runs `solver` on rows already on the device, and waits for it."""
    if not ON_GPU:
        return lambda: solver(np, sources, *grid)
    import torch

    placed = [[torch.as_tensor(part, device="cuda") for part in source] for source in sources]
    return lambda: [out.cpu().numpy() for out in solver(torch, placed, *grid)]


def at_its_best(work: Any, repeats: int) -> Timed:
    """On small matrices BLAS is often faster with one thread, so a baseline gets the better of the two."""
    with threadpool_limits(1, "blas"):
        alone = timed(work, repeats)
    return min(alone, timed(work, repeats), key=lambda run: run.best)


def estimators(cases: list[tuple[int, int, int]]) -> None:
    header("rows to FQI curves and LSTD", "compile s", "run s", "baseline s", "speed-up")
    for rows, d, count in cases:
        sources, mixtures = (
            make_sources(rows, d),
            np.column_stack([np.ones(count), np.linspace(0.1, 2, count)]),
        )
        mine = timed(lambda s=jax.device_put(sources), w=mixtures: jax.device_get(ours(s, w)))  # noqa: B008
        theirs = at_its_best(baseline(expert, sources, mixtures), repeats=2 * (ON_GPU or d < 256))
        agree(mine.result, theirs.result)
        label = f"{rows:,} rows, d = {d}, {count * len(RIDGES)} cells"
        beside(f"{label}: expert", mine, theirs.best)
        if (rows, d, count) == cases[0] or ON_GPU:
            cell = timed(baseline(literal_cell, sources, mixtures[-1], RIDGES[-1]), repeats=int(ON_GPU))
            agree((mine.result[0][-1, -1, -1], mine.result[1][-1, -1]), cell.result)
            beside(f"{label}: literal, one cell times all", mine, cell.best * count * len(RIDGES))


def scipy_loop(mixed: offjax.Moments) -> np.ndarray:
    """Radius, sigma_min and the Lyapunov norm only: `diagnose` also finds shifts, kappa, rank and leak."""
    found = []
    for cov, cross, count in zip(mixed.cov, mixed.cross, mixed.count, strict=True):
        spectrum, basis = np.linalg.eigh(cov / count)
        rotated, eye = GAMMA * basis.T @ cross @ basis / count, np.eye(len(cov))
        for ridge in RIDGES:
            operator = rotated / np.sqrt(np.outer(spectrum + ridge, spectrum + ridge))
            radius, size = np.abs(scipy.linalg.eigvals(operator)).max(), np.inf
            if radius < 1:
                size = scipy.linalg.eigvalsh(scipy.linalg.solve_discrete_lyapunov(operator.T, eye))[-1]
            found.append((radius, scipy.linalg.svdvals(eye - operator)[-1], size))
    return np.reshape(found, (-1, len(RIDGES), 3)).transpose(2, 0, 1)


def diagnostics() -> None:
    header("all diagnostics", "compile s", "run s", "SciPy s", "speed-up")
    describe = functools.partial(offjax.diagnose, gamma=GAMMA, ridge=RIDGES)
    program = jax.jit(jax.vmap(describe) if ON_GPU else functools.partial(jax.lax.map, describe))
    for d, count in [(100, 40), (256, 40), (512, 40)] if ON_GPU else [(100, 8), (256, 2), (512, 1)]:
        sources = make_sources(40 * d, d)
        for label, growth in (("stable", 1), ("unstable", 1.2)):
            parts = offjax.stack([offjax.moments(x, growth * y, r) for x, y, r in sources])
            mixed = offjax.mix(parts, np.column_stack([np.ones(count), np.linspace(0.1, 2, count)]))
            mine = timed(lambda m=mixed: jax.device_get(program(m)))
            theirs = at_its_best(lambda m=mixed: scipy_loop(jax.device_get(m)), repeats=1)
            agree(mine.result[:2], theirs.result[:2])
            np.testing.assert_allclose(mine.result.lyapunov_norm, theirs.result[2], rtol=1e-3)
            beside(f"d = {d}, {count * len(RIDGES)} cells, {label}", mine, theirs.best)


def moment_rate() -> None:
    header("moments", "GFLOP/s, counting 6 n d^2", "a large float64 product", "share")
    side, rows = (8192, 1_000_000) if ON_GPU else (1536, 100_000)
    with jax.enable_x64(True):
        square = jax.numpy.ones((side, side))
        peak = 2 * side**3 / timed(lambda: (square @ square).block_until_ready()).best / 1e9
    for d in (100, 256, 512):
        source = jax.device_put(make_sources(2 * rows, d)[0])
        rate = 6 * rows * d**2 / timed(lambda s=source: jax.block_until_ready(offjax.moments(*s))).best / 1e9
        row(f"{rows:,} rows, d = {d}", round(rate), round(peak), f"{rate / peak:.0%}")


def float32_rate() -> None:
    header("moments", "float64 s", "float32 slices s", "speed-up")
    rows = 1_000_000 if ON_GPU else 50_000
    for d in (100, 256, 512):
        source = jax.device_put(make_sources(2 * rows, d)[0])
        whole, sliced = (
            timed(lambda f=reduce, s=source: jax.block_until_ready(f(*s)))
            for reduce in (offjax.moments, offjax.float32_moments)
        )
        np.testing.assert_allclose(np.diag(sliced.result.cov), np.diag(whole.result.cov), rtol=1e-8)
        row(f"{rows:,} rows, d = {d}", whole.best, sliced.best, f"{whole.best / sliced.best:.2f}x")


def jackknife() -> None:
    header("jackknife of LSTD", "compile s", "run s")
    program = jax.jit(functools.partial(offjax.jackknife, lambda m: offjax.lstd(m).theta))
    for d, count in ((16, 10), (256, 10), (256, 40)):
        pieces = (np.split(part, count) for part in make_sources(160 * d, d)[0])
        blocks = offjax.stack([offjax.moments(*piece) for piece in zip(*pieces, strict=True)])
        run = timed(lambda b=blocks: jax.block_until_ready(program(b)))
        row(f"d = {d}, {count} blocks", run.first - run.best, run.best)


def main() -> None:
    rows = 1_000_000 if ON_GPU else 100_000
    estimators([(rows, 100, 40), (rows, 256, 40), (rows, 512, 40), (10_000, 160, 8), (1_000_000, 100, 4)])
    diagnostics()
    moment_rate()
    float32_rate()
    jackknife()


if __name__ == "__main__":
    main()
