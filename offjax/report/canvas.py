"""A figure's panels, colours and legend, laid out by hand: automatic layout would draw everything twice."""

import io
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from offjax.report.scales import Scale
from offjax.report.view import View

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names may hold dollar signs
    "text.usetex": False,
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "hatch.linewidth": 0.4,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "savefig.bbox": None,
}
GREY = "0.45"
MAX_PANELS = 24
MAX_LINES = 8
_DPI = 150
# In inches: a panel's plotting area, and the room around it.
_WIDTH, _HEIGHT = 2.9, 2.1
_LEFT, _RIGHT, _BELOW, _ABOVE, _LEGEND_ROW, _COLOUR_BAR = 0.8, 0.2, 0.55, 0.35, 0.19, 0.7
_RAMPS = {
    "target": ["black", "black"],
    "random": ["#5ec2e8", "#1f6fd0", "#5b21a8"],
    "weaker": ["#edb120", "#e8590c", "#8c1010"],
    "epsilon": ["#9ccb3b", "#1f9d55", "#07484d"],
    "gaussian": ["#f5a3c7", "#d6338a", "#6d1247"],
    "named": ["#b8860b", "#8a94a6", "#0f9b8e", "#9a8fe0", "#6b4226"],
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    reading: str
    figure: Figure

    def saved(self, kind: str) -> bytes:
        buffer = io.BytesIO()
        # Without a date, the same results give the same bytes.
        self.figure.savefig(
            buffer, format=kind, dpi=_DPI, metadata={"CreationDate": None} if kind == "pdf" else {}
        )
        return buffer.getvalue()


def dataset_colours(results: xr.Dataset) -> dict[str, Any]:
    """A hue for each kind of dataset, darker with its level."""
    kinds = results["kind"].to_series()
    colours: dict[str, Any] = {}
    for kind, members in kinds.groupby(kinds.where(kinds.isin(list(_RAMPS)), "named")):
        ramp = LinearSegmentedColormap.from_list(kind, _RAMPS[kind])
        shades = np.linspace(0, 1, len(members)) if len(members) > 1 else [0.5]
        colours |= {name: ramp(shade) for name, shade in zip(members.index, shades, strict=True)}
    return colours


def shortened(name: str, most: int = 26) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


class Canvas:
    """A panel for each group of rows, and for each of `parts` within it."""

    def __init__(
        self, view: View, rows: pd.DataFrame, by: list[str], parts: int = 1, colour_bars: bool = False
    ) -> None:
        groups = list(rows.groupby(by, sort=False))
        self._groups, self._all = groups[: MAX_PANELS // parts], len(groups)
        count = len(self._groups) * parts
        paired = parts == 2 or count in (4, 2 * rows["task"].nunique())
        self._columns = (4 if count > 6 else 2) if paired else min(count, 3)
        self._rows = math.ceil(count / self._columns)
        self._right = _RIGHT + _COLOUR_BAR * colour_bars
        self._width = _WIDTH if count > 1 else 1.5 * _WIDTH
        self._colours = dataset_colours(view.results)
        self._keys: dict[tuple[bool, str], Line2D] = {}
        self._title = ""
        self.figure = Figure()
        self.panels: list[Axes] = []

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for names, group in self._groups:
            self._title = shortened(", ".join(names), 44)
            yield group

    def panel(self, x: Scale, x_label: str, y: Scale, y_label: str) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), xlim=x.limits, ylim=y.limits)
        room = int(14 * self._width) // len(x.labels)
        x_labels = [textwrap.fill(shortened(label, 2 * room), max(room, 7)) for label in x.labels]
        axes.set_xticks(x.ticks, x_labels)
        axes.set_yticks(y.ticks, y.labels)
        axes.set_title(self._title)
        axes.set_xlabel(x_label)
        axes.set_ylabel(y_label)
        # Fixed places spare matplotlib from measuring every tick label.
        axes.xaxis.set_label_coords(0.5, -0.15)
        axes.yaxis.set_label_coords(-0.57 / self._width, 0.5)
        axes.grid(axis="y")
        self.panels.append(axes)
        return axes

    def colour(self, dataset: str, keyed: bool = True) -> Any:
        if keyed:
            self._keys[False, dataset] = Line2D([], [], color=self._colours[dataset], linewidth=2.5)
        return self._colours[dataset]

    def key(self, label: str, **style: Any) -> dict[str, Any]:
        """Explain a style in the legend, and hand it back to draw with."""
        self._keys[True, label] = Line2D([], [], **{"color": GREY, **style})
        return style

    def finished(self, title: str, caption: str, reading: str) -> Plot:
        keys = sorted(self._keys, key=lambda key: key[0])
        labels = [shortened(label) for _, label in keys]
        across, down = _LEFT + self._width + self._right, _BELOW + _HEIGHT + _ABOVE
        width = self._columns * across
        per_row = max(1, int(width / (0.42 + 0.065 * max(map(len, labels), default=0))))
        legend = math.ceil(len(keys) / per_row) * _LEGEND_ROW + 0.08
        height = self._rows * down + legend
        self.figure.set_size_inches(width, height)
        for i, axes in enumerate(self.panels):
            row, column = divmod(i, self._columns)
            left, bottom = column * across + _LEFT, height - (row + 1) * down + _BELOW
            axes.set_position((left / width, bottom / height, self._width / width, _HEIGHT / height))
        if keys:
            handles = [self._keys[key] for key in keys]
            self.figure.legend(
                handles, labels, loc="lower center", ncols=per_row, columnspacing=1.2, borderpad=0
            )
        if self._all > len(self._groups):
            caption += f" Only the first {len(self._groups)} of {self._all} cases are drawn."
        return Plot(title, caption, reading, self.figure)


def band(axes: Axes, x: np.ndarray, y: Scale, seeds: np.ndarray, colour: Any, **style: Any) -> np.ndarray:
    """The median of `seeds`, (seeds, points), inside their range. Returns where the median is drawn."""
    by_seed = pd.DataFrame(seeds)
    median = y(by_seed.median())
    axes.fill_between(x, y(by_seed.min()), y(by_seed.max()), color=colour, alpha=0.13, linewidth=0)
    axes.plot(x, median, color=colour, **style)
    return median
