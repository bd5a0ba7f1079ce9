"""`armtrim promote` activates a stored version of a model."""

from typing import Annotated

from typer import Typer

from armtrim.registry.store import ModelStore
from armtrim_cli.console import note, show
from armtrim_cli.options import ExistingModel, Json, count_option
from armtrim_cli.reports.models import activation_lines, declined_versions

app = Typer(add_completion=False)


@app.command()
def run_promote(
    model: ExistingModel,
    version: Annotated[
        int | None, count_option("The version to activate.", default="the waiting candidate")
    ] = None,
    as_json: Json = False,
) -> None:
    """Activate the candidate that online learning left, or another stored version."""
    store = ModelStore.for_reading(model)
    before = store.intact_index()
    active = store.promote(version, "armtrim promote")
    result = {"model": str(store.path), "active": active}
    show(result, as_json, *activation_lines(store, before, active))
    if before and version in declined_versions(before):
        note(
            f"armtrim: version {version} had not passed its checks; `armtrim rollback` undoes this"
        )
