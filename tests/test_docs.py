"""The README's commands and code run, and the docs' links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from sweeps import finish, start

import offjax

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", README, re.DOTALL), ids=lambda _: "block")
def test_the_readmes_code_prints_what_it_says(code, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def test_the_readmes_quick_sweep(tmp_path):
    assert "offjax sweep quick" in README
    out, err = finish(start("sweep", "quick", "--out", tmp_path))
    assert "random-0.5" in out
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d 300 cells", err)
    results = offjax.load_results(tmp_path)
    assert (results.policy_return.sel(policy="target") > 150).all()
    assert (results.rmse.sel(dataset="target", estimator="fqi").min("ridge") < 10).all()

    (tmp_path / "report.html").unlink()
    finish(start("report", tmp_path))
    assert (tmp_path / "report.html").exists()
    assert (tmp_path / "figures" / "error_by_round.png").exists()


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], (
                    page,
                    anchor,
                )
