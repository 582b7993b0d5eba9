import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from report import synthetic

from offjax.report import tables
from offjax.report.words import number


def test_cells_has_a_row_for_each_present_cell():
    results = synthetic.results(gammas=(0.99, 0.9))
    results["status"].loc[{"features": "fourier", "dataset": "weaker-1"}] = ""
    frame = tables.cells(results)
    leading = "task features dataset seed gamma size ridge estimator rmse status spectral_radius sigma_min"
    assert list(frame.columns[:12]) == leading.split()
    assert {"value_low", "regret", "leak", "chosen"} <= set(frame.columns)
    assert len(frame) == (2 * 5 - 1) * 3 * 2 * 5 * 2
    row = frame.query("features == 'fourier' and dataset == 'random-1' and seed == 2 and gamma == 0.9")
    row = row.query("ridge == 0.01 and estimator == 'lstd'")
    assert row["rmse"].item() == pytest.approx(2 * 3 * 1.2 * 2 / 2)
    assert row["size"].item() == 10_000


def test_csv_keeps_text_from_being_a_formula_and_numbers_as_numbers():
    frame = pd.DataFrame({"=name": ["=1+1", "+a", "-b", "@c", "d\r=e", "é,f"], "value": -1.5})
    header, *rows = csv.reader(io.StringIO(tables.csv_bytes(frame).decode(), newline=""))
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", "d\r=e", "é,f"]
    assert {row[1] for row in rows} == {"-1.5"}


def test_summary_gives_medians_and_counts_diverged_seeds():
    results = synthetic.results(features=("neural",))
    seed = {"dataset": "random-2", "seed": 0, "estimator": "fqi"}
    results["status"].loc[seed], results["rmse"].loc[seed] = "diverged", np.nan
    summary = tables.summary(results).set_index("dataset")
    assert summary.loc["target"].tolist() == ["pole", "neural", "1.1", "1.65", "0.55", "0.825"]
    # The seeds' errors are infinite, 4.4 and 4.8.
    assert summary.loc["random-2", "FQI oracle rmse"] == "4.8 (1/3 diverged)"


def test_summary_without_truth_gives_estimates():
    summary = tables.summary(synthetic.results(features=("fourier",), datasets=("mine",), truth=False))
    assert summary["LSTD value [sampling noise only]"].tolist() == ["89.175 [87.175, 91.175]"]
    assert not any("rmse" in column for column in summary)


def test_summary_of_a_large_run_is_short_and_has_every_task():
    datasets = ["target", *(f"random-{ratio}" for ratio in range(1, 31))]
    summary = tables.summary(synthetic.results(tasks="abc", datasets=datasets, seeds=1))
    assert len(summary) <= 25
    for task in "abc":
        assert {"target", "random-30"} <= set(summary[summary["task"] == task]["dataset"])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0, "0"),
        (12.345, "12.3"),
        (-4321.4, "-4321"),
        (1e-8, "1e-8"),
        (2.5e-4, "2.5e-4"),
        (1.234e21, "1.23e21"),
        (0.99996, "0.99996"),
        (1.0004, "1.0004"),
        (np.inf, "inf"),
        (np.nan, ""),
    ],
)
def test_numbers_are_short_and_a_radius_is_never_rounded_to_one(value, text):
    assert number(value) == text


def test_tables_load_no_matplotlib_and_the_page_no_pyplot():
    code = (
        "import sys, offjax.report.tables; assert 'matplotlib' not in sys.modules;"
        "import offjax.report.page; assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
