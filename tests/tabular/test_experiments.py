"""Each experiment, shrunken, shows what it claims to show."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parents[2] / "experiments"


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, **sizes):
        script = importlib.import_module(name)
        table = script.harness.run(script.measure, script.draw, tmp_path / name, **sizes)
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return table

    return run


def test_gaussian_error_follows_the_operators_powers(run):
    table = run("gaussian", d=20, sizes=(20, 200), repetitions=15, rounds=40).query("ridge == 1e-3")
    few, many = (table[table["rows"] == n] for n in (20, 200))
    assert (few["unstable"].max(), many["unstable"].max()) == (1, 0)
    assert few["median_error"].iloc[-1] > 1e10
    assert many["median_error"].iloc[-1] < 0.01
    for curve in "median_error", "median_norm":
        growth = (few[curve].iloc[-1] / few[curve].iloc[19]) ** (1 / 20)
        assert growth == pytest.approx(few["median_radius"].iloc[0], rel=0.1)


def test_fqi_fails_beyond_the_boundary_and_lstd_only_near_it(run):
    table = run("success_map", points=12)
    stable, unstable = table.query("spectral_radius < 0.9"), table.query("spectral_radius > 1.1")
    assert min(len(stable), len(unstable)) > 10
    assert stable["FQI"].max() < 0.15
    assert not (unstable["FQI"] < 1e6).any()
    assert (
        table.query("sigma_min > 0.1")["LSTD"].max() < 0.15 < table.query("sigma_min < 0.01")["LSTD"].median()
    )


def test_error_falls_as_the_root_of_n_under_its_bounds(run):
    table = run("convergence", sizes=(10**5, 10**9), repetitions=50)
    for name in "FQI", "LSTD":
        error, bound, prior = (table[f"{name} {part}"] for part in ("error", "bound", "prior bound"))
        assert ((error <= bound) & (bound <= prior) & (prior < np.inf)).all()
        first, last = error.groupby(table["n"].to_numpy()).median()
        assert np.log(last / first) / np.log(10**4) == pytest.approx(-0.5, abs=0.05)


def test_twins_get_one_estimate_unless_the_features_change(run):
    table = run("twins", sizes=(10**9, 10**10), repetitions=5)
    tabular = table["method"].str.contains("one-hot")
    assert np.ptp(table["truth"]) > 2
    assert_allclose(table[~tabular]["estimate"], 0, atol=0.1)
    assert_allclose(table[tabular]["estimate"], table[tabular]["truth"])


def test_the_lyapunov_norm_may_lie_far_below_or_above_the_horizon(run):
    norms = run("lyapunov", points=5).pivot(index="horizon", columns="problem", values="lyapunov_norm")
    assert norms["perdomo-3-5"].max() < 2
    assert (norms["one-hot, on-policy data"] <= norms.index).all()
    assert norms["baird"].iloc[-1] > 3 * norms.index[-1]
    assert np.isinf(norms["tsitsiklis-van-roy"]).tolist() == (norms.index > 6).tolist()


def test_the_jackknife_covers_noise_but_not_bias(run):
    table = run("jackknife_coverage", repetitions=300, blocks=(5,), features=("one-hot",)).set_index("method")
    assert_allclose(table["limit"], 0.95, atol=0.035)  # three standard errors
    assert table["truth"]["LSTD, ridge 0.01"] < 0.5


def test_variance_grows_only_when_unstable_from_the_command_line(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("sys.argv", ["variance.py", "--out", str(tmp_path / "new")])
    runpy.run_path(str(FOLDER / "variance.py"), run_name="__main__")
    assert (tmp_path / "new/variance.png").exists()
    curves = pd.read_csv(tmp_path / "new/variance.csv").groupby("spectral_radius")
    assert [radius > 1 for radius, _ in curves] == [False, False, True, True]
    for radius, curve in curves:
        growth = (curve["variance"].iloc[-1] / curve["variance"].iloc[-51]) ** (1 / 50)
        # Samples whose own radius is larger dominate the variance, so it outgrows the population's rate.
        assert growth >= radius**2 if radius > 1 else growth == pytest.approx(1, abs=0.005)
        assert (curve["variance"] > 0.85 * curve["from_rewards"]).all()
