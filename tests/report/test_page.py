import base64
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from etils import epath
from report import synthetic

from offjax.report import tables
from offjax.report.contents import SECTIONS
from offjax.report.page import write_report

pytestmark = pytest.mark.filterwarnings("error")


def written(results, folder):
    write_report(results, epath.Path(folder))
    return (folder / "report.html").read_text(encoding="utf-8")


def names(folder, pattern):
    return {path.stem for path in folder.glob(pattern)}


def test_a_full_study_has_every_item_and_a_smaller_one_removes_the_stale(tmp_path):
    datasets = [
        "target",
        *(f"random-{ratio}" for ratio in range(1, 8)),
        "weaker-1",
        "epsilon-0.1",
        "epsilon-1",
    ]
    results = synthetic.results(
        datasets=datasets, seeds=2, gammas=(0.99, 0.9), sizes=(100, 1000), ridges=np.geomspace(1, 1e-7, 8)
    )
    page = written(synthetic.with_subsets(results), tmp_path)
    figures, sheets = (set().union(*kind) - {"estimates"} for kind in zip(*SECTIONS.values(), strict=True))
    assert names(tmp_path, "figures/*.png") == names(tmp_path, "figures/*.pdf") == figures
    assert names(tmp_path, "tables/*.csv") == sheets
    readings = re.findall(r'class="reading">(.+)</p>', page)
    assert len(readings) == len(figures) + len(sheets)
    assert not re.search(r"\bnan\b", " ".join(readings))
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert base64.b64encode((tmp_path / "figures/error_by_round.png").read_bytes()).decode() in page

    (tmp_path / "figures/mine.png").write_bytes(b"")
    page = written(synthetic.results(datasets=("monday", "friday"), truth=False), tmp_path)
    assert names(tmp_path, "figures/*") == {"estimates", "diagnostics_by_features", "mine"}
    assert "fqi_error" not in names(tmp_path, "tables/*")
    assert "sampling noise only" in page


def test_names_stay_text(tmp_path):
    name = r"=<i>$\no$/{{1}}é中"
    results = synthetic.results(
        tasks=(name,), features=(f"../{name}",), datasets=(f"_{name}",), ridges=(0.0,)
    )
    results.attrs |= {"config": "<i>", "failures": '{"<i>": "<i>"}'}
    page = written(results, tmp_path)
    assert "<i>" not in page
    assert r"<td>=&lt;i&gt;$\no$/{{1}}é中</td>" in page
    assert f"\n'{name}," in (tmp_path / "tables/fqi_error.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(("status", "value"), [("not finite", np.nan), ("diverged", np.inf), ("ok", 0.0)])
def test_a_run_of_extreme_cells_is_still_reported(tmp_path, status, value):
    results = synthetic.with_subsets(
        synthetic.results(datasets=("target", "random-1"), seeds=1, ridges=(1, 0))
    )
    for name, variable in results.items():
        if "features" in variable.dims and name not in ("oracle", "chosen"):
            results[name] = xr.full_like(
                variable, status if name == "status" else value, dtype=object
            ).astype(str if name == "status" else float)
    page = written(results, tmp_path)
    assert f"{0 if status == 'ok' else 8} of 8 fits failed" in page


def test_a_run_whose_tasks_all_failed_says_so(tmp_path):
    results = synthetic.results(truth=False)
    results["status"][...] = ""
    results.attrs["failures"] = '{"pole": "out of memory"}'
    assert "pole: out of memory" in written(results, tmp_path)
    assert tables.summary(results).empty


def test_the_manual_lists_every_figure_and_table():
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text(encoding="utf-8")
    items = {name for section in SECTIONS.values() for kind in section for name in kind}
    assert set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == items
