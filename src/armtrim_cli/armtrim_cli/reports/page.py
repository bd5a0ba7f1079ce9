"""The sections and the plots' look that every report shares."""

import base64
import io
import warnings
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from armtrim_cli.console import Grid
from armtrim_cli.reports.templates import fill

GREY, BLUE, RED, GREEN, INK = "#8a929b", "#1f6fb2", "#d1603d", "#2a9065", "#22272e"
_WIDTH_IN = 10.0
_LEGEND_LETTERS, _KEY_LETTERS = 150, 7  # what fits across a figure, and what a line's sample takes

matplotlib.rcdefaults()  # a user's matplotlibrc may send all text through TeX
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a joint's name may hold a dollar sign
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "lines.linewidth": 1.0,
        "legend.frameon": False,
    }
)


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    grid: Grid | None = None
    figure: Figure | None = None


def panels(
    rows: int, columns: int, row_height_in: float, **sharing: bool | str
) -> tuple[Figure, np.ndarray]:
    figure = Figure((_WIDTH_IN, 0.7 + rows * row_height_in), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)  # type: ignore[call-overload]


def legend_above(figure: Figure) -> int:
    """Of the first panel's lines. Returns its number of rows."""
    # matplotlib would drop a joint whose name starts with an underscore, like its own "_child0".
    lines = [x for x in figure.axes[0].lines if not str(x.get_label()).startswith("_child")]
    labels = [f" {line.get_label()}" for line in lines]
    rows = -(-len(labels) // max(_LEGEND_LETTERS // (max(map(len, labels)) + _KEY_LETTERS), 1))
    figure.legend(lines, labels, loc="outside upper center", ncols=-(-len(labels) // rows))
    return rows


def render(title: str, source: str, summary: list[str], sections: list[Section]) -> str:
    return fill("report.html", title, source, summary=summary, sections=sections, picture=_picture)


def _picture(figure: Figure) -> str:
    content = io.BytesIO()
    figure.align_ylabels()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables still show such a name in full
        figure.savefig(content, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
