import json

import numpy as np
import pytest
from report import synthetic

from offjax.report import estimator_tables, policy_tables, provenance, tables
from offjax.report.view import View


def test_errors_stand_beside_the_chosen_ridge():
    frame = estimator_tables.errors(View(synthetic.results()), "lstd").frame
    row = frame.set_index(["task", "features", "dataset"]).loc["pole", "neural", "random-0.5"]
    expected = {"oracle ridge": 0.01, "median error": 1.1, "mean": 1.1, "sd": 0.1, "seeds": 3, "failed": 0}
    expected |= {"chosen ridge": 0.001, "chosen error": 1.65, "regret": 1.5, "seeds within 2x": 3}
    assert row.to_dict() == pytest.approx(expected)


def test_a_poor_or_undefined_regret_counts_against_the_choice():
    results = synthetic.results()
    results["regret"].loc[{"dataset": "target", "estimator": "fqi"}] = 2.1
    results["regret"].loc[{"dataset": "random-1", "estimator": "fqi", "seed": 0}] = np.nan
    reading = estimator_tables.ridge_choice(View(results)).reading
    assert "22 of 30 FQI choices (73%) and 30 of 30 LSTD" in reading


def test_the_radius_is_scored_against_the_status():
    results = synthetic.results(features=("neural",))
    results["spectral_radius"].loc[{"dataset": "target", "ridge": 0.1}] = 1.0
    results["status"].loc[{"dataset": "random-1", "ridge": 0.1, "seed": 0, "estimator": "fqi"}] = "diverged"
    sheet = estimator_tables.predicted_divergence(View(results))
    assert sheet.frame.iloc[0, 2:].tolist() == pytest.approx([12, 3, 1, 59, 71 / 75])
    assert "12 of 15 cells with a radius of 1 or more and in 1 of 60" in sheet.reading


def test_failed_fits_are_counted_by_ridge():
    frame = estimator_tables.failed_fits(View(synthetic.results(features=("neural",)))).frame
    assert frame[["dataset", "ridge", "ok", "diverged"]].to_numpy().tolist() == [
        [dataset, ridge, 0, 3] for dataset in ("random-2", "weaker-1") for ridge in (1e-4, 0)
    ]


def test_policies_are_told_apart_in_seeds_whose_error_is_below_the_gap():
    row = policy_tables.gaps(View(synthetic.results())).frame.iloc[0]
    # The gap is 5.7, and the seeds' errors are 5, 5.5 and 6.
    assert row["gap":].tolist() == pytest.approx([5.7, 0.5, 1.1, 5.5, 3, 0, 2])


def test_flags_name_what_went_wrong():
    results = synthetic.results(tasks=("a", "b"))
    assert provenance.flags(View(results)) == []
    results.attrs["failures"] = json.dumps({"c": "out of memory"})
    for name, value in {"weak_target": 1, "dropped_rows": 1200}.items():
        results[name].loc[{"task": "b", "seed": 2}] = value
    flags = dict(provenance.flags(View(results)))
    assert flags["Failed task"] == "c: out of memory"
    assert "b: the target policy of seed 2 " in flags["Weak target"]
    assert "b: 1,200 rows" in flags["Dropped rows"]


def test_a_leak_is_flagged_where_no_truth_would_show_it():
    results = synthetic.results(datasets=("broad", "narrow"), truth=False)
    results["leak"] = results["leak"].where(results["dataset"] == "broad", 0.01)
    ((heading, text),) = provenance.flags(View(results))
    assert heading == "Leak"
    assert "in narrow with neural; narrow with fourier." in text
    assert ["leak" in text for text in tables.summary(results).iloc[:, -1]] == [False, True] * 2
