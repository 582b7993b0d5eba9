"""The Lyapunov norm, not the horizon 1 / (1 - gamma), says how hard a problem is for FQI."""

import dataclasses

import harness
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax


def problems(gamma: float) -> dict[str, offjax.TabularMDP]:
    one_hot = offjax.EXAMPLES["random"](gamma=gamma, states=4, dimension=None)
    return {
        name: offjax.EXAMPLES[name](gamma=gamma) for name in ("tsitsiklis-van-roy", "baird", "perdomo-3-5")
    } | {
        "one-hot, off-policy data": one_hot,
        "one-hot, on-policy data": dataclasses.replace(one_hot, data=one_hot.occupancy()),
    }


def measure(points: int = 200) -> pd.DataFrame:
    records = []
    for horizon in np.geomspace(1.1, 1000, points):
        for name, mdp in problems(1 - 1 / horizon).items():
            norm = offjax.diagnose(mdp.moments(), mdp.gamma, ridge=0).lyapunov_norm.item()
            records.append({"problem": name, "horizon": horizon, "lyapunov_norm": norm})
    return pd.DataFrame(records)


def draw(table: pd.DataFrame, figure: Figure) -> None:
    ax = figure.subplots()
    for name, curve in table.groupby("problem", sort=False):
        ending = " (then infinite)" if np.isinf(curve["lyapunov_norm"]).any() else ""
        ax.loglog(curve["horizon"], curve["lyapunov_norm"], label=f"{name}{ending}")
    ax.axline((1, 1), (10, 10), color="k", linestyle=":", label="1 / (1 - gamma)")
    ax.set(xlabel="horizon 1 / (1 - gamma)", ylabel="Lyapunov norm")
    ax.legend(loc="upper left", fontsize="small")


if __name__ == "__main__":
    harness.main(measure, draw)
