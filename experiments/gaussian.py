"""FQI amplifies error geometrically on Gaussian features, with no noise at all (Wang et al., Figure 2)."""

import harness
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

GAMMA = 0.99
RIDGES = np.array([1e-4, 1e-3])


def measure(
    d: int = 100, sizes: tuple[int, ...] = (100, 200), repetitions: int = 100, rounds: int = 100
) -> pd.DataFrame:
    def power_norms(m: offjax.Moments, ridge: jax.Array) -> jax.Array:
        operator = jnp.linalg.solve(m.cov + m.count * ridge * jnp.eye(d), m.cross)
        return jax.lax.scan(
            lambda power, _: (power @ operator, jnp.linalg.norm(power)), operator, length=rounds
        )[1]

    @jax.vmap
    def simulate(m: offjax.Moments, truth: jax.Array) -> tuple[jax.Array, ...]:
        fit = offjax.fqi(m, GAMMA, RIDGES, rounds, every=1)
        norms = jax.vmap(power_norms, (None, 0))(m, jnp.asarray(RIDGES))
        return (
            jnp.linalg.norm(fit.path - truth, axis=-1),
            norms,
            offjax.diagnose(m, GAMMA, RIDGES).spectral_radius,
        )

    rng, tables = np.random.default_rng(0), []
    for n in sizes:
        x, y = rng.standard_normal((2, repetitions, n, d))
        truth = rng.standard_normal((repetitions, d))
        m = jax.vmap(offjax.moments)(x, y, np.matvec(x - GAMMA * y, truth))
        errors, norms, radii = jax.device_get(simulate(m, jnp.asarray(truth)))
        for i, ridge in enumerate(RIDGES):
            columns = {"rows": n, "ridge": ridge, "round": np.arange(1, rounds + 1)}
            for name, curves in ("error", errors[:, i]), ("norm", norms[:, i]):
                columns |= {f"mean_{name}": curves.mean(0), f"median_{name}": np.median(curves, 0)}
            columns |= {"median_radius": np.median(radii[:, i]), "unstable": np.mean(radii[:, i] > 1)}
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def draw(table: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots(2, table["rows"].nunique(), sharex=True, squeeze=False)
    for (top, bottom), (n, of_size) in zip(axes.T, table.groupby("rows"), strict=True):
        for i, (ridge, curve) in enumerate(of_size.groupby("ridge")):
            for average, style in ("median", "-"), ("mean", "--"):
                label = f"{average}, ridge {ridge:g}"
                top.semilogy(curve["round"], curve[f"{average}_error"], f"C{i}{style}", label=label)
                bottom.semilogy(curve["round"], curve[f"{average}_norm"], f"C{i}{style}")
        top.set(title=f"{n} rows", ylabel=r"$\|\theta_t - \theta^*\|$")
        bottom.set(xlabel="round t", ylabel=r"$\|(K^{-1} X)^t\|_F$")
    axes[0, 0].legend(fontsize="small")


if __name__ == "__main__":
    harness.main(measure, draw)
