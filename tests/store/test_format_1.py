"""What commit 6fcfffb stored opens whole.

`format_1/` holds a run folder without its report, three saved Q functions, and what that commit answered
for each.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sweeps import finish, start

import offjax

STORED = Path(__file__).with_name("format_1")
ANSWERS = dict(np.load(STORED / "answers.npz"))


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def assert_opens_whole(folder):
    results = offjax.load_results(folder)
    for name in ("value", "rmse"):
        np.testing.assert_array_equal(results[name], ANSWERS[name])
    assert offjax.load_config(folder / "config.toml").rows == 2000
    for short, task in [("cartpole", "cartpole"), ("pendulum", "gymnax:Pendulum-v1")]:
        obs, action = ANSWERS[f"{short}_obs"], ANSWERS[f"{short}_action"]
        found = {
            name: offjax.load_features(folder, name, task)(obs, action) for name in ("neural", "fourier")
        }
        for name, answer in (found | {"policy": offjax.load_policy(folder, task)(obs)}).items():
            np.testing.assert_allclose(answer, ANSWERS[f"{short}_{name}"], atol=1e-5)


def test_a_run_folder_opens_and_gives_its_report(run):
    assert_opens_whole(run)
    finish(start("report", run))
    assert "Pendulum" in (run / "report.html").read_text()


def test_a_sweep_continued_in_one_says_why_it_starts_again_and_keeps_the_old_run_whole(run, caplog):
    results = offjax.sweep(offjax.load_config(run / "config.toml", {"tasks": "cartpole"}), run)
    assert "format 1" in caplog.text
    assert np.isfinite(results.value).all()
    assert [path.name for path in (run / "previous").iterdir()] == ["1"]
    assert_opens_whole(run / "previous" / "1")


@pytest.mark.parametrize("kind", ["table", "fourier", "own"])
def test_a_saved_q_gives_the_same_values(kind):
    def own(obs, action):
        return np.eye(9)[3 * obs.ravel().astype(int) + action]

    q = offjax.load_q(STORED / f"q_{kind}.npz", own if kind == "own" else None)
    np.testing.assert_allclose(q(ANSWERS["q_obs"], ANSWERS["q_action"]), ANSWERS[f"q_{kind}"], rtol=1e-5)
