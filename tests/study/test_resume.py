import dataclasses
import errno
import json
import os
import shutil
import signal
import socket

import numpy as np
import pytest
import xarray as xr
from etils import epath
from sweeps import (
    HOPPER,
    SUPPLIED,
    THERMOSTAT,
    TRAINED,
    config_file,
    finish,
    own_code,
    stamps,
    start,
    wait_for,
)

import offjax
from offjax.store.lock import locked
from offjax.study.pipelines import simulated

CONFIG = TRAINED | {"checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(start("sweep", config_file(folder, CONFIG), "--out", folder / "run"))
    return folder / "run"


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def same_results(first, second):
    xr.testing.assert_equal(offjax.load_results(first), offjax.load_results(second))


def test_killed_and_stopped_runs_finish_as_an_unbroken_one(unbroken, tmp_path):
    out = tmp_path / "run"
    command = "sweep", config_file(tmp_path, CONFIG), "--out", out
    for stored_last, number, status in [
        ("train-*-step-25", signal.SIGTERM, -signal.SIGTERM),
        ("train-*-step-130", signal.SIGKILL, -signal.SIGKILL),
        ("truth-*", signal.SIGINT, 130),
        ("moments-random*", signal.SIGKILL, -signal.SIGKILL),
    ]:
        process = start(*command, stop=(number, stored_last))
        _, err = finish(process, status)
        assert number == signal.SIGKILL or "saved" in err
        assert "Traceback" not in err
    finish(start(*command))
    same_results(out, unbroken)
    assert not list(out.glob("checkpoints/*/*/train-*-step*"))


def test_new_ridges_ratios_and_seeds_add_only_their_own_work(copy, unbroken):
    before = stamps(copy)
    more = offjax.sweep(CONFIG | {"ridges": [1e-3], "ratios": [0.3], "gamma": 0.5, "sizes": [1000]}, copy)
    assert {path.name.split("-")[0] for path, at in stamps(copy).items() if before.get(path) != at} == {
        "cells"
    }
    assert more.ridge.values.tolist() == [1e-2, 1e-3, 1e-4]
    old = offjax.load_results(unbroken).rmse
    xr.testing.assert_equal(more.rmse.sel(gamma=0.8, size=2000, ridge=old.ridge, dataset=old.dataset), old)

    before = stamps(copy)
    assert offjax.sweep(CONFIG | {"seeds": [7]}, copy).seed.values.tolist() == [0, 1, 7]
    assert {path: at for path, at in stamps(copy).items() if "seed-7" not in path.parts} == before


def test_another_setting_is_refused_until_asked_for_and_loses_nothing(copy, unbroken):
    with pytest.raises(offjax.InputError, match=r"rows was 2000, is 4000.*--overwrite"):
        offjax.sweep(CONFIG | {"rows": 4000}, copy)
    same_results(copy, unbroken)
    trained = stamps(copy, "*/*/train-*/**/*")
    assert (
        offjax.sweep(CONFIG | {"rows": 4000}, copy, overwrite=True).rows.sel(dataset="target") == 4000
    ).all()
    assert stamps(copy, "*/*/train-*/**/*") == trained
    same_results(copy / "previous" / "1", unbroken)


def test_damaged_files_are_named_and_made_again(copy, unbroken, caplog):
    shelf = copy / "checkpoints" / "cartpole" / "seed-0"
    for path in [*shelf.glob("moments-target*"), *shelf.glob("cells-*"), *shelf.glob("train-*/**/d/*")]:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 0xFF
        path.write_bytes(data)
    offjax.sweep(CONFIG, copy)
    assert caplog.text.count("is damaged") == 3
    same_results(copy, unbroken)


def test_a_full_disk_is_named_and_loses_nothing(copy, unbroken, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(type(epath.Path(copy)), "write_bytes", full)
        with pytest.raises(OSError, match="No space left"):
            offjax.sweep(CONFIG | {"ridges": [1.0]}, copy)
    same_results(copy, unbroken)


def test_a_second_job_is_turned_away(copy):
    with locked(epath.Path(copy)), pytest.raises(offjax.InputError, match="another job"):
        offjax.sweep(CONFIG, copy)


def test_foreign_and_newer_folders_are_left_alone(copy, tmp_path):
    for name, text in [("results.csv", "mine"), ("run.json", '{"format": 1, "status": "done"}')]:
        (tmp_path / name).write_text(text)
        with pytest.raises(offjax.InputError, match="not a run folder"):
            offjax.sweep(CONFIG, tmp_path)
    record = json.loads((copy / "run.json").read_text())
    assert (record["format"], record["devices"]) == (2, "1 x cpu")
    assert "jax " in record["versions"]
    (copy / "run.json").write_text(json.dumps(record | {"format": 3}))
    with pytest.raises(offjax.InputError, match="upgrade"):
        offjax.load_results(copy)


def test_editing_an_imported_file_redoes_only_what_used_it(tmp_path):
    (tmp_path / "own.py").write_text("from basis_of_edit_test import basis as features")
    helper = tmp_path / "basis_of_edit_test.py"
    helper.write_text("def basis(obs, action): return obs ** 2")
    config = config_file(tmp_path, SUPPLIED | {"features": ["own.py:features", f"{THERMOSTAT}:quadratic"]})
    first, before = offjax.sweep(config, tmp_path / "run"), stamps(tmp_path / "run")
    helper.write_text("def basis(obs, action): return obs ** 0")
    second = offjax.sweep(config, tmp_path / "run")
    assert all(
        "-features-" in path.name for path, at in stamps(tmp_path / "run").items() if before.get(path) != at
    )
    assert (first.rmse != second.rmse).all(["dataset", "estimator"]).squeeze().values.tolist() == [
        True,
        False,
    ]
    xr.testing.assert_equal(offjax.load_results(tmp_path / "run/previous/1"), first)


def test_a_failed_task_leaves_the_other_and_can_be_mended_without_losing_the_grid(tmp_path):
    own = own_code(
        tmp_path, "def fragile(obs, action):\n    assert len(obs) < 70, 'too many'\n    return obs"
    )
    tasks, out = (
        {"tasks": ["bad", "good"], "task": {"bad": {"features": [own + "fragile"]}}},
        tmp_path / "run",
    )
    _, err = finish(start("sweep", config_file(tmp_path, SUPPLIED | tasks), "--out", out), status=1)
    assert "bad failed: AssertionError: too many" in err
    assert offjax.load_results(out).task.values.tolist() == ["good"]
    mended = offjax.sweep(SUPPLIED | {"tasks": ["bad"], "ridges": [1e-2]}, out)
    assert (mended.task.values.tolist(), mended.ridge.values.tolist()) == (["bad", "good"], [1e-2, 1e-6])


def test_a_new_feature_map_joins_the_results_and_retrains_nothing(copy, unbroken):
    before = stamps(copy)
    results = offjax.sweep(CONFIG | {"features": ["fourier"]}, copy)
    assert results.features.values.tolist() == ["neural", "fourier"]
    assert all(stamps(copy)[path] == at for path, at in before.items())
    assert not (copy / "previous").exists()


def test_a_new_version_of_a_stage_redoes_it_and_no_other(copy, monkeypatch):
    (copy / "report.html").unlink()  # a real new version changes the source, and so has work to do too
    before = stamps(copy)
    monkeypatch.setattr(simulated, "COLLECT", dataclasses.replace(simulated.COLLECT, version=-1))
    offjax.sweep(CONFIG, copy)
    assert {path.name.split("-")[0] for path, at in stamps(copy).items() if before.get(path) != at} == {
        "moments",
        "cells",
    }


def test_a_rerun_with_nothing_to_do_loads_no_jax_and_a_deleted_report_is_something_to_do(unbroken):
    command = "sweep", unbroken / "config.toml", "--out", unbroken
    out, err = finish(start(*command, PYTHONPROFILEIMPORTTIME="1"))
    assert "random-1" in out
    assert " jax\n" not in err
    assert " xarray\n" in err
    (unbroken / "report.html").unlink()
    offjax.sweep(CONFIG, unbroken)
    assert (unbroken / "report.html").exists()


def test_damaged_records_are_named_and_written_again(copy, unbroken, caplog):
    index = copy / "checkpoints/cartpole/seed-0/networks.json"
    for path in (copy / "run.json", index, copy / "results.nc"):
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(offjax.InputError, match=r"networks\.json is damaged"):
        offjax.load_policy(copy)
    offjax.sweep(CONFIG, copy)
    assert "run.json is damaged" in caplog.text
    same_results(copy, unbroken)
    assert offjax.load_policy(copy)(np.zeros((3, 4))).shape == (3,)


def test_an_edited_stored_config_cannot_replace_the_results_unasked(copy, unbroken):
    path = copy / "config.toml"
    path.write_text(edited := path.read_text().replace("rows = 2000", "rows = 1000"))
    with pytest.raises(offjax.InputError, match="rows was 2000"):
        offjax.sweep(path, copy)
    offjax.sweep(CONFIG, copy)
    assert (copy / "previous/1/config.toml").read_text() == edited
    same_results(copy, unbroken)


def test_notes_added_to_the_table_survive_a_rerun(copy):
    (copy / "results.csv").write_bytes(annotated := (copy / "results.csv").read_bytes() + b"looks odd")
    offjax.sweep(CONFIG, copy)
    assert (copy / "previous/1/results.csv").read_bytes() == annotated


def test_a_moved_project_reuses_its_work(tmp_path):
    (old := tmp_path / "old").mkdir()
    shutil.copy(THERMOSTAT, old)
    local = {
        "env": "thermostat.py:make",
        "target": "thermostat.py:gentle",
        "features": ["thermostat.py:quadratic"],
    }
    offjax.sweep(config_file(old, SUPPLIED | local), old / "run")
    new = old.rename(tmp_path / "new")
    before = stamps(new / "run")
    offjax.sweep(new / "sweep.toml", new / "run")
    assert stamps(new / "run") == before


def test_a_run_folder_as_target_and_features_pairs_the_seeds(unbroken):
    given = {"target": str(unbroken), "features": {"theirs": str(unbroken)}, "weaker": []}
    paired, original = offjax.sweep(CONFIG | given), offjax.load_results(unbroken)
    np.testing.assert_allclose(
        paired.value.sel(dataset="target"), original.value.sel(dataset="target"), rtol=1e-4
    )
    with pytest.raises(offjax.InputError, match="no seed 2"):
        offjax.sweep(CONFIG | given | {"seeds": 3})


def test_eight_devices_agree_with_one(copy, unbroken, tmp_path):
    for path in [*copy.glob("checkpoints/*/*/*.npz"), copy / "results.nc"]:
        path.unlink()
    _, err = finish(
        start("sweep", config_file(tmp_path, CONFIG | {"seeds": 3}), "--out", copy, JAX_NUM_CPU_DEVICES="8")
    )
    assert "8 x cpu" in err
    results = offjax.load_results(copy)
    xr.testing.assert_allclose(results.value.sel(seed=[0, 1]), offjax.load_results(unbroken).value, rtol=1e-6)
    assert (results.status == "ok").all()


def two_hosts(config, out, stop_second=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = (
            "sweep",
            config,
            "--out",
            out,
            "--coordinator",
            f"127.0.0.1:{free.getsockname()[1]}",
            "--processes",
            2,
        )
    return start(*job, "--process-id", 0), start(*job, "--process-id", 1, stop=stop_second)


def test_two_hosts_restart_after_one_is_killed(unbroken, tmp_path):
    config, out = config_file(tmp_path, CONFIG), tmp_path / "run"
    first, second = two_hosts(config, out, (signal.SIGKILL, "train-*-step-25"))
    try:
        finish(second, -signal.SIGKILL)
        wait_for(first, out, ".hosts/*/worked-0")
        assert not (out / "results.nc").exists()
    finally:
        first.kill()
        first.communicate()
    for process in two_hosts(config, out):
        finish(process)
    same_results(out, unbroken)


def test_mjx_tasks_run_on_the_second_host_too(tmp_path):
    tasks = {"tasks": ["hopper", "brax:inverted_pendulum"], "engine": "mjx", "rows": 400}
    for process in two_hosts(config_file(tmp_path, HOPPER | tasks), tmp_path / "run"):
        assert "failed" not in finish(process)[1]
    assert not list(tmp_path.glob("run/**/error.txt"))
    assert json.loads((tmp_path / "run/run.json").read_text())["engines"] == {"hopper": "mjx"}
