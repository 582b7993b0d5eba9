"""What the experiments share: the command line, and samples too large to list."""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

Measure = Callable[..., pd.DataFrame]
Draw = Callable[[pd.DataFrame, Figure], None]


def main(measure: Measure, draw: Draw) -> None:
    parser = argparse.ArgumentParser(description=inspect.getdoc(inspect.getmodule(measure)))
    parser.add_argument("--out", type=Path, default=Path("runs/experiments"), help="default: %(default)s")
    stem = parser.parse_args().out / Path(inspect.getfile(measure)).stem
    run(measure, draw, stem)
    print(f"Wrote {stem}.png and {stem}.csv")


def run(measure: Measure, draw: Draw, stem: Path, **sizes: object) -> pd.DataFrame:
    """Measure in float64, since errors here outgrow float32, then save the table and its figure."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with jax.enable_x64(True):
        table = measure(**sizes)
    table.to_csv(stem.with_suffix(".csv"), index=False)
    figure = Figure(figsize=(10, 4), layout="constrained")
    draw(table, figure)
    figure.savefig(stem.with_suffix(".png"), dpi=100)
    return table


def samples(mdp: offjax.TabularMDP, n: int, repetitions: int, rng: np.random.Generator) -> offjax.Moments:
    """Stacked moments of datasets of n independent rows with mean rewards, drawn as counts of each row."""
    x, y, reward, terminated, chances = mdp.outcomes()
    counts = rng.multinomial(n, chances, repetitions)
    return jax.vmap(lambda weight: offjax.moments(x, y, reward, terminated, weight))(counts)
