"""`armtrim history` plots how a model's estimates have drifted."""

from dataclasses import replace
from pathlib import Path

from typer import Typer

from armtrim.errors import error_at
from armtrim.estimation.wear import HISTORY_FILE, History
from armtrim.files import write_atomically
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import show
from armtrim_cli.options import ExistingModel, Json, ReportOut
from armtrim_cli.reports.history import DAY_S, history_grid, history_section
from armtrim_cli.reports.page import render

app = Typer(add_completion=False)


@app.command()
def run_history(
    model: ExistingModel, out: ReportOut = Path("out/history.html"), as_json: Json = False
) -> None:
    """Plot how friction, backlash, delay and payload have drifted while the arm worked."""
    store = ModelStore.for_reading(model)
    store.index()  # refuses a folder that holds no model
    require_result(out, *model_files(model))
    path = store.path / HISTORY_FILE
    if not path.exists():
        cause = (
            "has no history yet: `armtrim adapt` adds to it, as does a real arm after 30 s of "
            "motion with adapt:=true"
        )
        raise error_at(store.path, None, cause)

    history = History.load(path)
    grid = history_grid(history)
    section = replace(history_section(history), grid=grid)
    days = (history.time[-1] - history.time[0]) / DAY_S if len(history) else 0.0
    headline = f"{len(history)} estimates over {days:.1f} days."
    write_atomically(out, render("Drift", f"Recorded: {path}", [headline], [section]))
    result = {"model": str(store.path), "rows": len(history), "report": str(out)}
    show(result, as_json, grid, headline, f"Report: {out}")
