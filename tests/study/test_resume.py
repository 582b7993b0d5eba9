import errno
import json
import os
import shutil
import signal
import socket

import pytest
import xarray as xr
from etils import epath
from sweeps import SUPPLIED, THERMOSTAT, TRAINED, config_file, finish, stamps, start, wait_for

import offjax
from offjax.store.lock import leased, locked

# Training saves at every snapshot, so many of them leave time for a signal to arrive.
CONFIG = TRAINED | {"checkpoint_seconds": 0, "train": TRAINED["train"] | {"snapshots": 24}}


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
    for moment, number, status in [
        ("train-*-step-*[0-9]", signal.SIGTERM, -signal.SIGTERM),
        ("train-*-step-1[0-9][0-9]", signal.SIGKILL, -signal.SIGKILL),
        ("survey-*", signal.SIGINT, 130),
        ("moments-random*", signal.SIGKILL, -signal.SIGKILL),
    ]:
        # With their programs cached, the later stages could all end before Ctrl-C arrives.
        process = start(*command, JAX_ENABLE_COMPILATION_CACHE=str(number != signal.SIGINT))
        wait_for(process, out, f"checkpoints/*/*/{moment}")
        process.send_signal(number)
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


def test_a_buckets_lease_turns_a_second_job_away_until_it_lapses(tmp_path):
    folder = epath.Path(tmp_path)
    (folder / ".lease").write_text("0")
    with leased(folder), pytest.raises(offjax.InputError, match="another job"), leased(folder):
        pass


def test_foreign_and_newer_folders_are_left_alone(copy, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(offjax.InputError, match="not a run folder"):
        offjax.sweep(CONFIG, tmp_path)
    record = json.loads((copy / "run.json").read_text())
    assert (record["format"], record["devices"]) == (1, "1 x cpu")
    assert "jax " in record["versions"]
    (copy / "run.json").write_text('{"format": 2}')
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


def test_one_failed_task_leaves_the_other_and_shows_in_the_status(tmp_path):
    (tmp_path / "own.py").write_text(
        "def fragile(obs, action):\n    assert len(obs) < 70, 'too many'\n    return obs"
    )
    tasks = {"tasks": ["bad", "good"], "task": {"bad": {"features": ["own.py:fragile"]}}}
    _, err = finish(
        start("sweep", config_file(tmp_path, SUPPLIED | tasks), "--out", tmp_path / "run"), status=1
    )
    assert "bad failed: AssertionError: too many" in err
    assert offjax.load_results(tmp_path / "run").task.values.tolist() == ["good"]


def forget_all_but_training(folder):
    for path in [*folder.glob("checkpoints/*/*/*.npz"), folder / "results.nc"]:
        path.unlink()


def test_eight_devices_agree_with_one_and_train_a_seed_of_their_own(copy, unbroken, tmp_path):
    forget_all_but_training(copy)
    config = config_file(tmp_path, CONFIG | {"seeds": 3})
    _, err = finish(start("sweep", config, "--out", copy, JAX_NUM_CPU_DEVICES="8"))
    assert "8 x cpu" in err
    results = offjax.load_results(copy)
    xr.testing.assert_allclose(results.value.sel(seed=[0, 1]), offjax.load_results(unbroken).value, rtol=1e-6)
    assert (results.status == "ok").all()


def test_two_hosts_restart_after_one_is_killed(unbroken, tmp_path):
    config, out = config_file(tmp_path, CONFIG), tmp_path / "run"

    def both():
        with socket.create_server(("127.0.0.1", 0)) as free:
            job = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2
        return [start("sweep", config, "--out", out, *job, "--process-id", i) for i in range(2)]

    first, second = both()
    try:
        wait_for(second, out, "checkpoints/*/seed-1/train-*-step-*[0-9]")
        second.kill()
        wait_for(first, out, ".hosts/*/worked-0")
        assert not (out / "results.nc").exists()
    finally:
        for process in (first, second):
            process.kill()
            process.communicate()
    for process in both():
        finish(process)
    same_results(out, unbroken)
