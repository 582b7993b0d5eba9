"""Two MDPs with equal moments and different values: no linear estimator can be right on both (Theorem 3)."""

import dataclasses

import harness
import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

SIZES = tuple(10**power for power in range(2, 11))


def measure(sizes: tuple[int, ...] = SIZES, repetitions: int = 200) -> pd.DataFrame:
    original, rng, tables = offjax.EXAMPLES["perdomo-4-3-1"](), np.random.default_rng(0), []
    for name, mdp in ("original", original), ("twin", original.twin(gap=5)):
        one_hot = dataclasses.replace(mdp, features=np.eye(2)[:, None])
        for method, estimator, problem, ridge in [
            ("FQI, ridge 0.01", offjax.fqi, mdp, 0.01),
            ("LSTD, ridge 0.01", offjax.lstd, mdp, 0.01),
            ("LSTD, one-hot features", offjax.lstd, one_hot, 0.0),
        ]:
            for n in sizes:
                samples = harness.samples(problem, n, repetitions, rng)
                thetas = jax.vmap(estimator, (0, None, None))(samples, mdp.gamma, ridge).theta
                estimates = np.asarray(thetas) @ problem.state_features()[0]
                columns = {"mdp": name, "method": method, "n": n, "truth": mdp.values()[0]}
                tables.append(pd.DataFrame(columns | {"estimate": estimates}))
    return pd.concat(tables)


def draw(table: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (method, of_method) in zip(axes, table.groupby("method", sort=False), strict=True):
        for i, (name, runs) in enumerate(of_method.groupby("mdp")):
            spread = runs.groupby("n")["estimate"].quantile([0.25, 0.5, 0.75]).unstack()
            ax.semilogx(spread[0.5], f"C{i}o-", label=f"{name}: median and quartiles")
            ax.fill_between(spread.index, spread[0.25], spread[0.75], color=f"C{i}", alpha=0.2)
            ax.axhline(runs["truth"].iloc[0], color=f"C{i}", linestyle="--", label=f"{name}: truth")
        ax.set(title=method, xlabel="rows n", ylim=(-3, 7))
    axes[0].set(ylabel="value of the first state")
    axes[-1].legend(loc="lower right", fontsize="small")


if __name__ == "__main__":
    harness.main(measure, draw)
