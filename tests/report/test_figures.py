import numpy as np
import pytest
from report import synthetic

from offjax.report import comparisons, grids, rounds, scales, stability
from offjax.report.view import View


def drawn(axes):
    """The values of the lines on a log axis."""
    return [10 ** line.get_ydata() for line in axes.lines]


def legend(plot):
    keys = plot.figure.legends[0]
    return {
        text.get_text(): line.get_color() for text, line in zip(keys.texts, keys.get_lines(), strict=True)
    }


def test_headline_has_a_panel_a_task_with_median_errors_at_the_oracle_ridge():
    results = synthetic.results(tasks=("a", "b"), features=("fourier", "neural"), sizes=(10_000, 100))
    results["status"].loc[{"task": "b", "features": "neural"}] = ""
    plot = rounds.error_by_round(View(results))
    assert [axes.get_title() for axes in plot.figure.axes] == ["a, neural", "b, fourier"]
    assert list(legend(plot)) == ["target", "random-0.5", "random-1", "random-2"]
    assert [line[-1] for line in drawn(plot.figure.axes[0])] == pytest.approx([2.2, 4.4, 6.6, 8.8])
    assert "2.2 on target and 8.8 on random-2" in plot.reading


def test_a_diverged_seed_is_counted_and_leaves_the_others_legible():
    results = synthetic.results()
    seed = {"dataset": "random-2", "seed": 0}
    results["status"].loc[seed], results["rmse"].loc[seed] = "diverged", np.inf
    results["rmse_by_round"].loc[seed | {"round": slice(500, None)}] = np.nan
    plot = rounds.error_by_round(View(results))
    (axes,) = plot.figure.axes
    assert [text.get_text() for text in axes.texts] == ["random-2: 1/3 diverged"]
    assert drawn(axes)[-1][-1] == pytest.approx(4.8)
    assert axes.get_yticklabels()[-1].get_text() == "≥1000"
    assert "1 of 12 fits diverged" in plot.reading


def test_a_dataset_has_its_own_colour_in_every_figure():
    view = View(synthetic.results())
    colours = legend(grids.error_by_ridge(view, "lstd"))
    assert len({colours[name] for name in synthetic.DATASETS}) == len(synthetic.DATASETS)
    assert legend(rounds.with_weaker_data(view)) == {name: colours[name] for name in ("target", "weaker-1")}
    assert legend(comparisons.error_by_features(view)).items() <= colours.items()


def test_the_oracle_and_the_chosen_ridge_are_marked():
    view = View(synthetic.results(features=("neural",), datasets=("target",)))
    (axes,) = grids.error_by_ridge(view, "fqi").figure.axes
    ridges = [label.get_text() for label in axes.get_xticklabels()]
    assert ridges == ["0", "1e-4", "0.001", "0.01", "0.1"]
    marks = {line.get_marker(): ridges[int(line.get_xdata()[0])] for line in axes.lines[1:]}
    assert marks == {"*": "0.01", "o": "0.001"}


def test_the_phase_map_outlines_the_unstable_corner():
    datasets = ["target", *(f"random-{ratio}" for ratio in range(1, 10))]
    results = synthetic.results(features=("neural",), datasets=datasets, ridges=np.geomspace(1, 1e-8, 9))
    plot = stability.phase_map(View(results))
    axes = plot.figure.axes[0]
    shades = axes.images[0].get_array()
    assert (shades == shades.max()).tolist() == [[i < 2 and j >= 5 for j in range(10)] for i in range(9)]
    x, y = axes.collections[-1].get_paths()[0].vertices.T
    assert 4 < x.min() < 5
    assert 1 < y.max() < 2
    assert "10 of 90 grid points" in plot.reading
    assert stability.phase_map(View(results.isel(ridge=slice(7)))) is None


def test_other_axes_are_read_from_end_to_end():
    datasets = ("target", "epsilon-0.1", "epsilon-0.3")
    view = View(synthetic.results(datasets=datasets, gammas=(0.9, 0.99), sizes=(100, 10_000)))
    assert "by 0.1 for FQI and 0.1 for LSTD" in grids.error_by_size(view).reading
    assert "by 2 for FQI" in grids.error_by_gamma(view).reading
    assert "by 1.5 for FQI" in grids.error_by_noise(view).reading


def test_a_wide_grid_is_thinned_and_keeps_its_ends():
    datasets = ["target", *(f"random-{ratio}" for ratio in range(1, 100))]
    names = list(legend(rounds.error_by_round(View(synthetic.results(datasets=datasets, seeds=1)))))
    assert (len(names), names[0], names[-1]) == (8, "target", "random-99")


@pytest.mark.parametrize("scale", [scales.log, scales.linear, scales.radius])
@pytest.mark.parametrize(
    "values", [[0.0], [1.0], [np.inf], [np.nan, 0.5], [0, 1e-300, 1e308, np.inf], [2, 3]]
)
def test_a_scale_places_any_value_inside_its_axis(scale, values):
    axis = scale(values)
    low, high = axis.limits
    placed = axis(np.array(values)[~np.isnan(values)])
    assert np.isfinite([low, high]).all()
    assert ((low < placed) & (placed < high)).all()
    assert len(set(axis.labels)) == len(axis.ticks) > 1
