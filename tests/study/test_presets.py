"""The presets that need a GPU or hours, shrunken."""

import gymnasium
import numpy as np
import pytest

import offjax

SMALL = {
    "seeds": 1,
    "limit": 25,
    "gamma": 0.7,
    "rows": 1000,
    "lanes": 2,
    "rounds": 20,
    "weaker": [0.5],
    "ridges": [1e-2],
    "fourier.size": 8,
    "truth.states": 4,
    "truth.episodes": 2,
    "train.hidden": [8],
    "train.steps": 20,
    "train.warmup": 5,
    "train.batch": 8,
    "train.snapshots": 3,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_hopper_runs_and_its_rows_are_gymnasiums(tmp_path):
    results = offjax.sweep(offjax.load_config("hopper", SMALL | {"train.lanes": 2}), tmp_path)
    assert (results.status == "ok").all()
    assert results.attrs["engines"] == '{"hopper": "c"}'
    assert results.sizes["dataset"] == 5
    assert (results.rmse < results.true_value.mean()).all()

    rows, reference = (
        np.load(next(tmp_path.glob("**/moments-random-part-3-neural*"))),
        gymnasium.make("Hopper-v4").unwrapped,
    )
    errors = []
    for obs, action, after in zip(
        *(rows[f"sample_{name}"] for name in ("obs", "action", "next_obs")), strict=True
    ):
        reference.reset(seed=0)
        reference.set_state(np.append(0, obs[:5]), obs[5:])
        errors.append(np.abs(reference.step(action)[0] - after).max())
    assert np.median(errors) < 0.02 * np.median(np.abs(rows["sample_next_obs"] - rows["sample_obs"]).max(1))


def test_the_papers_own_schedules_run():
    tasks = {"tasks": ["mountaincar", "gymnax:Pendulum-v1"], "features": ["neural"]}
    config = offjax.load_config("paper-schedules", SMALL | tasks)
    assert {(task.train.lanes, task.train.updates) for task in config.task.values()} == {(1, 1)}
    results = offjax.sweep(config)
    assert np.isfinite(results.rmse).all()
    assert (results.learning_rows.max("snapshot") == 20).all()
    assert (results.weak_target.sel(task="mountaincar") == 1).all()
