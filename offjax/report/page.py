"""Write the report: one HTML file, with its figures and tables beside it."""

import base64
import warnings
from typing import Any

import jinja2
import matplotlib
import pandas as pd
import xarray as xr
from etils import epath

from offjax.report import provenance
from offjax.report.canvas import STYLE, Plot
from offjax.report.contents import SECTIONS
from offjax.report.sheet import Sheet
from offjax.report.tables import csv_bytes
from offjax.report.view import View
from offjax.report.words import number
from offjax.store.files import write_atomically

_MAX_ROWS = 200
_PIXELS_PER_INCH = 110


def write_report(results: xr.Dataset, folder: epath.Path) -> None:
    """Write report.html, figures/ and tables/, and remove those of ours that the results no longer give."""
    view = View(results)
    sections = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The page has every name in full, whatever the figures' font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for title, (figures, tables) in SECTIONS.items():
            items = [_write_figure(folder, name, draw(view)) for name, draw in figures.items()]
            items += [_write_table(folder, name, make(view)) for name, make in tables.items()]
            if any(items):
                sections[title] = [item for item in items if item]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("offjax.report", "."), autoescape=True, trim_blocks=True
    )
    page = templates.get_template("page.html").render(
        sections=sections,
        has_truth=not view.scored.empty,
        scope=provenance.scope(view),
        flags=provenance.flags(view),
        run=results.attrs,
    )
    write_atomically(folder / "report.html", page.encode())


def _write_figure(folder: epath.Path, name: str, plot: Plot | None) -> dict[str, Any] | None:
    png, pdf = (folder / "figures" / f"{name}.{kind}" for kind in ("png", "pdf"))
    if plot is None:
        png.unlink(missing_ok=True)
        pdf.unlink(missing_ok=True)
        return None
    image = plot.saved("png")
    write_atomically(png, image)
    write_atomically(pdf, plot.saved("pdf"))
    return _described(name, plot) | {
        "image": base64.b64encode(image).decode(),
        "width": round(plot.figure.get_figwidth() * _PIXELS_PER_INCH),
    }


def _write_table(folder: epath.Path, name: str, sheet: Sheet | None) -> dict[str, Any] | None:
    path = folder / "tables" / f"{name}.csv"
    if sheet is None:
        path.unlink(missing_ok=True)
        return None
    write_atomically(path, csv_bytes(sheet.frame))
    shown = sheet.frame.head(_MAX_ROWS)
    return _described(name, sheet) | {
        "columns": [(column, pd.api.types.is_numeric_dtype(kind)) for column, kind in shown.dtypes.items()],
        "rows": [
            [number(v, sheet.digits) if isinstance(v, float) else v for v in row]
            for row in shown.itertuples(index=False)
        ],
        "length": len(sheet.frame),
    }


def _described(name: str, item: Plot | Sheet) -> dict[str, Any]:
    return {"name": name, "title": item.title, "caption": item.caption, "reading": item.reading}
