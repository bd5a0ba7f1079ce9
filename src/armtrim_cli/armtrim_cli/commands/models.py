"""`armtrim models` lists and verifies the versions in a model folder."""

from typing import Annotated

from typer import Typer

from armtrim.errors import ArmtrimError
from armtrim.registry.store import ModelStore
from armtrim_cli.console import show
from armtrim_cli.options import ExistingModel, Json, count_option
from armtrim_cli.reports.models import event_lines, version_record, versions_grid

app = Typer(add_completion=False)


@app.command()
def run_models(
    model: ExistingModel,
    prune: Annotated[
        int | None, count_option("Delete all but the newest N versions and those in use.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a model's versions and where they came from, and verify their checksums."""
    store = ModelStore.for_reading(model)
    removed = [] if prune is None else store.prune(prune)
    index = store.index()
    numbers = sorted({*store.versions.numbers(), index.active})
    records = [version_record(store, index, number) for number in numbers]

    lines = [record["damage"] for record in records if record["damage"]]
    lines += event_lines(index)
    if prune is not None:
        names = ", ".join(str(number) for number in removed)
        lines.append(f"Removed: {names or 'nothing'}")
    result = {
        "model": str(store.path),
        **index.model_dump(exclude={"format"}),
        "versions": records,
        "removed": removed,
    }
    show(result, as_json, versions_grid(records), *lines)
    active_record = records[numbers.index(index.active)]
    if active_record["damage"]:
        raise ArmtrimError(f"{store.path}: the active version is damaged")
