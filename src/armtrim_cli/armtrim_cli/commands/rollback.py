"""`armtrim rollback` returns a model to the version that was active before."""

from typer import Typer

from armtrim.registry.store import ModelStore
from armtrim_cli.console import show
from armtrim_cli.options import ExistingModel, Json
from armtrim_cli.reports.models import activation_lines

app = Typer(add_completion=False)


@app.command()
def run_rollback(model: ExistingModel, as_json: Json = False) -> None:
    """Make the previous version active again. Each call goes further back."""
    store = ModelStore.for_reading(model)
    before = store.index()
    active = store.rollback("armtrim rollback")
    result = {"model": str(store.path), "active": active}
    show(result, as_json, *activation_lines(store, before, active))
