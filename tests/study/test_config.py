import pytest
from sweeps import config_file, finish, start
from typer.testing import CliRunner

import offjax
from offjax.cli import app
from offjax.study.loading import parse_settings, preset_names, to_toml
from offjax.study.plan import plan_task


@pytest.mark.parametrize("name", preset_names())
def test_a_resolved_preset_reads_back_as_itself(name, tmp_path):
    config = offjax.load_config(name)
    (tmp_path / "config.toml").write_text(to_toml(config))
    assert offjax.load_config(tmp_path / "config.toml") == config


@pytest.mark.parametrize(("preset", "cells"), [("quick", "300"), ("paper", "4,800"), ("phase", "11,160")])
def test_dry_run_counts_cells_and_writes_nothing(preset, cells, tmp_path):
    done = CliRunner().invoke(app, ["sweep", preset, "--dry-run", "--out", str(tmp_path / "run")])
    assert done.stdout.split()[:2] == ["cells", cells]
    assert all(word in done.stdout for word in ("simulator steps", "memory", "disk"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("rigdes=[1]", ["'rigdes'", "'ridges'"]),
        ("train.stpes=5", ["'train.stpes'", "'steps'"]),
        ("steps=5", ["'train.steps'"]),
        ("train.seeds=5", ["top of the file"]),
        ("tasks=[cartpol]", ["'cartpol'", "'cartpole'"]),
        ("tasks=brax:hoper", ["'brax:hopper'"]),
        ("task.cartpoel.limit=5", ["'cartpoel'", "'cartpole'"]),
        ("features=[nueral]", ["'nueral'", "'neural'"]),
        ("backend=sprung", ["'sprung'", "'spring'"]),
        ("gamma=1.5", ["gamma", "1.5"]),
        ("gamma=1", ["gamma", "too near 1"]),
        ("ridges=[-1]", ["ridges", "-1"]),
        ("ridges=[]", ["ridges", "empty"]),
        ("ratios=[nan]", ["ratios", "finite"]),
        ("seeds=0", ["seeds", "count"]),
        ("seeds=true", ["seeds", "count"]),
        ("sizes=[12345]", ["12345", "10000"]),
        ("noises=[0.1]", ["continuous", "'epsilons'"]),
        ("every=5000", ["every", "1000"]),
        ("fourier.size=1000000", ["needs about"]),
        ("seeds", ["key=value"]),
    ],
)
def test_a_mistake_is_one_line_before_any_work(setting, words, tmp_path):
    done = CliRunner().invoke(app, ["sweep", "quick", "--set", setting, "--out", str(tmp_path / "run")])
    assert done.exit_code == 2
    assert len(done.stderr.splitlines()) == 1
    assert all(word in done.stderr for word in words), done.stderr
    assert not (tmp_path / "run").exists()


def test_unknown_presets_and_broken_files(tmp_path):
    with pytest.raises(offjax.InputError, match="'quick'"):
        offjax.load_config("qiuck")
    (tmp_path / "bad.toml").write_text("tasks = [cartpole]")
    with pytest.raises(offjax.InputError, match=r"bad.toml.*line 1"):
        offjax.load_config(tmp_path / "bad.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "saved.toml").write_bytes(b'\xef\xbb\xbftasks = ["cartpole"]\r\nseeds = 2\r\n')
    assert offjax.load_config(tmp_path / "saved.toml") == offjax.Config(tasks=["cartpole"], seeds=[0, 1])


def test_layers_and_overrides(tmp_path):
    given = {"tasks": ["cartpole", "ant"], "train": {"batch": 7}, "task": {"ant": {"train": {"batch": 9}}}}
    config = offjax.load_config(config_file(tmp_path, given))
    assert [task.train.batch for task in config.task.values()] == [7, 9]
    assert [task.train.hidden[0] for task in config.task.values()] == [100, 256]
    changed = offjax.load_config(config, parse_settings(["train.batch=3", "ridges=1e-3,.5", "tasks=ant"]))
    assert (changed.task["ant"].train.batch, changed.ridges, changed.tasks) == (3, (0.5, 1e-3), ("ant",))


def test_a_ratio_takes_random_segments_in_order():
    config = offjax.Config(tasks=["cartpole"], ratios=[0, 0.25, 1, 1.5, 4])
    plan = plan_task(config, config.task["cartpole"], continuous=False)
    assert {dataset.name: list(dataset.weights.values()) for dataset in plan.datasets} == {
        "target": [1],
        "random-0.25": [1, 0.5],
        "random-1": [1, 1, 1],
        "random-1.5": [1, 1, 1, 0.5],
        "random-4": [1, 1, 1, 3],
    }


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    config = config_file(
        tmp_path, {"tasks": ["表"], "env": "tabular:boyan", "seeds": 1, "rows": 200, "rounds": 10}
    )
    out, _ = finish(start("sweep", config, "--out", tmp_path / "run", PYTHONIOENCODING="cp1252"))
    assert "\\u8868" in out
