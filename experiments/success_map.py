"""Where FQI and LSTD succeed on a two-state chain, over gamma and the data's mass on the first state."""

import harness
import jax
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import offjax

TRUE_THETA = 1.0


def measure(points: int = 60, n: int = 2000) -> pd.DataFrame:
    @jax.vmap
    def evaluate(gamma: ArrayLike, rows: list[jax.Array], outcomes: list[jax.Array]) -> dict[str, jax.Array]:
        m, found = offjax.moments(*rows), offjax.diagnose(offjax.moments(*outcomes), gamma, ridge=0)
        return {
            "FQI": abs(offjax.fqi(m, gamma, ridge=0).theta[0] - TRUE_THETA),
            "LSTD": abs(offjax.lstd(m, gamma, ridge=0).theta[0] - TRUE_THETA),
            "spectral_radius": found.spectral_radius,
            "sigma_min": found.sigma_min,
        }

    rng = np.random.default_rng(0)
    gammas, masses = np.reshape(
        np.meshgrid(np.linspace(0.4, 0.99, points), np.linspace(0.02, 0.98, points)), (2, -1)
    )
    build = offjax.EXAMPLES["perdomo-4-2-1"]
    mdps = [build(gamma=gamma, mass=mass, noise=0.5) for gamma, mass in zip(gammas, masses, strict=True)]
    datasets = [(mdp.sample(rng, n), mdp.outcomes()) for mdp in mdps]
    results = evaluate(gammas, *jax.tree.map(lambda *columns: np.stack(columns), *datasets))
    return pd.DataFrame({"gamma": gammas, "mass": masses} | jax.device_get(results))


def draw(table: pd.DataFrame, figure: Figure) -> None:
    grid, axes = table.pivot(index="mass", columns="gamma"), figure.subplots(1, 2, sharey=True)
    cells = grid["FQI"].columns, grid.index
    for ax, estimator in zip(axes, ("FQI", "LSTD"), strict=True):
        errors = grid[estimator].fillna(np.inf).clip(1e-3, 10)
        mesh = ax.pcolormesh(*cells, errors, norm=LogNorm(1e-3, 10), cmap="magma_r")
        boundary = ax.contour(*cells, grid["spectral_radius"], [1], colors="c")
        ax.set(title=estimator, xlabel="gamma")
    axes[0].set(ylabel="data mass on the first state")
    axes[0].legend(boundary.legend_elements()[0], ["spectral radius 1, sigma_min 0"], loc="lower left")
    figure.colorbar(mesh, ax=axes, label=r"$|\theta - \theta^*|$", extend="both")


if __name__ == "__main__":
    harness.main(measure, draw)
