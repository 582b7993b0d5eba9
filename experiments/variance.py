"""FQI's variance grows exponentially once the spectral radius passes 1 (Perdomo et al., Proposition 3.4)."""

import harness
import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

NOISE = 0.5


def measure(repetitions: int = 1000, n: int = 2000, rounds: int = 150) -> pd.DataFrame:
    rng, t, tables = np.random.default_rng(0), np.arange(1, rounds + 1), []
    for gamma in 0.7, 0.8, 0.86, 0.9:
        mdp = offjax.EXAMPLES["tsitsiklis-van-roy"](gamma=gamma, noise=NOISE)
        rows = (
            column.reshape(repetitions, n, *column.shape[1:]) for column in mdp.sample(rng, repetitions * n)
        )
        samples = jax.vmap(offjax.moments)(*rows)
        paths = jax.vmap(lambda m, gamma: offjax.fqi(m, gamma, 0, rounds, every=1).path, (0, None))(
            samples, gamma
        )
        radius = offjax.diagnose(mdp.moments(), gamma, ridge=0).spectral_radius.item()
        # With one feature the proposition is exact for an FQI that knows all but the rewards.
        floor = NOISE**2 / 3 / (n * mdp.moments().cov.item()) * ((radius**t - 1) / (radius - 1)) ** 2
        columns = {"round": t, "variance": np.asarray(paths)[..., 0].var(0), "from_rewards": floor}
        tables.append(pd.DataFrame({"gamma": gamma, "spectral_radius": radius} | columns))
    return pd.concat(tables)


def draw(table: pd.DataFrame, figure: Figure) -> None:
    ax = figure.subplots()
    for i, ((gamma, radius), curve) in enumerate(table.groupby(["gamma", "spectral_radius"])):
        ax.semilogy(curve["round"], curve["variance"], f"C{i}", label=f"gamma {gamma}: radius {radius:.3f}")
        ax.semilogy(curve["round"], curve["from_rewards"], f"C{i}--")
    ax.plot([], "k--", label="predicted from reward noise alone")
    ax.set(title="Tsitsiklis and Van Roy's chain", xlabel="round", ylabel=r"variance of FQI's $\theta$")
    ax.legend()


if __name__ == "__main__":
    harness.main(measure, draw)
