"""`offjax evaluate`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from offjax import InputError, load_q
from offjax.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"):
        monkeypatch.setenv(name, "")
    rows = "".join(f"{state},{action},{1 + action + state},TRUE\n" for state in (0, 1) for action in (0, 1))
    (tmp_path / "log.csv").write_text("State,Action,Profit,Done\n" + rows * 500)
    (tmp_path / "mine.py").write_text(
        "print('loading')\nhigh = lambda obs: obs * 0 + 1\nunlogged = lambda obs: obs * 0 + 5\n"
    )
    return lambda text: CliRunner().invoke(app, f"evaluate log.csv --column reward=Profit {text}")


def test_json_is_all_that_is_printed(run):
    found = json.loads(run("--policy mine.py:high --json").stdout)
    assert (found["value"], found["verdict"], found["audit"]["episodes"]) == (2.5, "ok", 2000)
    assert found["interval"][0] < 2.5 < found["interval"][1]


def test_an_unusable_value_is_null(run):
    found = json.loads(run("--policy mine.py:unlogged --json").stdout)
    assert (found["value"], found["interval"], found["verdict"]) == (None, None, "unusable")


def test_the_audit_and_a_ranking_are_printed(run):
    printed = run("--policy logged --policy mine.py:high").stdout
    for words in (
        "2,000 episodes",
        "mean logged return 2 ",
        "1. mine.py:high is ok: 2.5",
        "high - logged = 0.5",
    ):
        assert words in printed


def test_starts_and_a_saved_q(run):
    np.save("starts.npy", [1])
    assert (
        json.loads(run("--policy uniform --starts starts.npy --save-q q.npz --json").stdout)["value"] == 2.5
    )
    assert load_q("q.npz")([0, 1], [0, 1]).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--policy best", "file.py:function"),
        ("--policy mine.py:hihg", "did you mean 'high'"),
        ("--policy uniform --column done", "ROLE=NAME"),
        ("--policy uniform --ends timeout", "time-limit"),
        ("--policy uniform --starts log.csv", "numpy.save"),
    ],
)
def test_bad_input_is_one_line(run, options, words):
    result = run(options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["log.csv", "arrays.npz"])
def test_a_saved_q_replaces_only_a_saved_q(run, tmp_path, name):
    np.savez("arrays.npz", version=1, kind="mine")
    before = (tmp_path / name).read_bytes()
    assert "not a saved Q" in run(f"--policy uniform --save-q {name}").stderr
    assert [run("--policy uniform --save-q q.npz").exit_code for _ in range(2)] == [0, 0]
    with pytest.raises(InputError, match="not a saved Q"):
        load_q("q.npz").save(name)
    assert (tmp_path / name).read_bytes() == before


def test_the_report_keeps_names_as_text_and_replaces_only_a_report(run, tmp_path):
    (tmp_path / "<b>.py").write_text("low = lambda obs: obs * 0\n")
    for policies in (
        "--policy mine.py:high",
        "--policy '<b>.py:low' --policy mine.py:high --policy mine.py:unlogged",
    ):
        assert run(f"{policies} --tolerance 0.5 --report page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page
    for words in ("&lt;b&gt;.py:low", "doubly-robust", "never logged at State = 0", "2,000 episodes"):
        assert words in page
    before = (tmp_path / "log.csv").read_text()
    assert "not a report" in run("--policy uniform --report log.csv").stderr
    assert (tmp_path / "log.csv").read_text() == before
