"""The page that every report shares. It loads nothing, and all text in it is escaped."""

import base64
import io
import warnings
from dataclasses import dataclass

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from armtrim_cli._console import Grid

GREY, BLUE, RED, GREEN, INK = "#8a929b", "#1f6fb2", "#d1603d", "#2a9065", "#22272e"
_WIDTH_IN = 10.0

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a joint's name may hold a dollar sign
        "font.size": 9,
        "axes.titlesize": 9,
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


def legend_above(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 6))


def render(title: str, source: str, summary: list[str], sections: list[Section]) -> str:
    """`source` says whether the figures are simulated or recorded."""
    environment = Environment(
        loader=PackageLoader("armtrim_cli"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["picture"] = _picture
    environment.filters["whole_units"] = lambda text: text.replace("N m", "N\N{NO-BREAK SPACE}m")
    template = environment.get_template("report.html")
    return template.render(title=title, source=source, summary=summary, sections=sections)


def _picture(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables still show such a name in full
        figure.savefig(content, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
