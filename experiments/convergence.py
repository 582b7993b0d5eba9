"""On a stable, realizable problem the error falls as n^-1/2, under its bounds."""

import harness
import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

SIZES = tuple(10**power for power in range(2, 10))
ESTIMATORS = {"FQI": (offjax.fqi, offjax.fqi_bounds), "LSTD": (offjax.lstd, offjax.lstd_bounds)}


def measure(sizes: tuple[int, ...] = SIZES, repetitions: int = 200) -> pd.DataFrame:
    mdp, rng = offjax.EXAMPLES["random"](), np.random.default_rng(0)
    population, gamma, truth = mdp.moments(), mdp.gamma, mdp.q_values()
    rows = offjax.diagnose_rows(population, *mdp.outcomes(), ridge=0)

    def evaluate(n: int) -> pd.DataFrame:
        samples = harness.samples(mdp, n, repetitions, rng)
        realised = jax.vmap(offjax.sampling_errors, (0, None, None))(samples, population, gamma)
        likely = offjax.likely_errors(population, rows, n, gamma, reward_bound=np.abs(mdp.rewards).max())
        errors = jax.tree.map(np.append, *jax.device_get((realised, likely)))
        table = pd.DataFrame({"n": np.full(repetitions, n)})
        for name, (fit, bounds) in ESTIMATORS.items():
            thetas = jax.vmap(fit, (0, None, None))(samples, gamma, 0).theta
            misses = np.einsum("sad,rd->rsa", mdp.features, np.asarray(thetas)) - truth
            bound = np.asarray(bounds(population, errors, gamma).direct.value)
            table[f"{name} error"] = np.sqrt((mdp.data * misses**2).sum((1, 2)))
            table[f"{name} bound"], table[f"{name} prior bound"] = bound[:-1], bound[-1]
        return table

    return pd.concat(map(evaluate, sizes))


def draw(table: pd.DataFrame, figure: Figure) -> None:
    medians, axes = table.groupby("n").median(), figure.subplots(1, 2, sharex=True, sharey=True)
    n = medians.index.to_numpy()
    for ax, name in zip(axes, ESTIMATORS, strict=True):
        errors = table.groupby("n")[f"{name} error"]
        ax.loglog(
            medians[f"{name} prior bound"],
            "C3^-",
            label="bound before sampling (95%; no guarantee where missing)",
        )
        ax.loglog(medians[f"{name} bound"], "C1s-", label="bound from realised errors (median)")
        ax.loglog(errors.median(), "C0o-", label="error (median, 10% to 90%)")
        ax.fill_between(n, errors.quantile(0.1), errors.quantile(0.9), alpha=0.2)
        ax.loglog(n, errors.median().iloc[-1] / 4 * np.sqrt(n[-1] / n), "k:", label="slope -1/2")
        ax.set(title=name, xlabel="rows n")
    axes[0].set(ylabel="RMS error of Q over the data")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, fontsize="small")


if __name__ == "__main__":
    harness.main(measure, draw)
