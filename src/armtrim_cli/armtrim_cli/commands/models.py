"""armtrim models, promote and rollback"""

from typing import Annotated

from typer import Typer

from armtrim.errors import ArmtrimError, InputError
from armtrim.registry.store import Index, ModelStore
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import (
    Json,
    Kept,
    count,
)

app = Typer(add_completion=False)

_NOTABLE_KG = 0.05
_ON_A_RUNNING_ARM = "Running nodes take it up when they start again, or on armtrim/promote."


def run_models(model: str, prune: int | None, as_json: bool) -> None:
    folder = ModelStore.for_reading(model)
    removed = [] if prune is None else folder.prune(prune)
    index = folder.index()
    numbers = sorted({*folder.shelf.numbers(), index.active})
    versions = [_described(folder, index, number) for number in numbers]
    grid = Grid(
        ["Version", "State", "Made (UTC)", "Parent", "Arm", "Payload, kg", "Made by"],
        [
            [
                str(entry["version"]),
                entry["state"] + ", damaged" * bool(entry["damage"]),
                entry.get("made_at", "")[:16].replace("T", " "),
                str(entry.get("parent") or ""),
                entry.get("arm", ""),
                f"{entry['payload_kg']:.2f}" if "payload_kg" in entry else "",
                entry.get("made_by", ""),
            ]
            for entry in versions
        ],
    )
    lines = [entry["damage"] for entry in versions if entry["damage"]]
    lines += ["Latest events:"] * bool(index.events)
    lines += [
        f"  {event.at}: {event.action} {'to ' * (event.action == 'rolled back')}{event.version}"
        + f": {event.reason}" * bool(event.reason)
        for event in index.events[-5:]
    ]
    if prune is not None:
        lines.append(f"Removed: {', '.join(map(str, removed)) or 'nothing'}")
    result = {
        "model": str(folder.path),
        **index.model_dump(exclude={"format"}),
        "versions": versions,
    }
    show({**result, "removed": removed}, as_json, grid, *lines)
    if versions[numbers.index(index.active)]["damage"]:
        raise ArmtrimError(f"{folder.path}: the active version is damaged")


def run_promote(model: str, number: int | None, as_json: bool) -> None:
    folder = ModelStore.for_reading(model)
    before = folder.intact_index()
    _show_active(folder, before, folder.promote(number, "armtrim promote"), as_json)
    if before and number in _declined(before):
        note(f"armtrim: version {number} had not passed its checks; `armtrim rollback` undoes this")


def run_rollback(model: str, as_json: bool) -> None:
    folder = ModelStore.for_reading(model)
    _show_active(folder, folder.index(), folder.rollback("armtrim rollback"), as_json)


def _show_active(folder: ModelStore, before: Index | None, number: int, as_json: bool) -> None:
    version, same = folder.shelf.read(number), before and before.active == number
    state = "was already active" if same else "is now active"
    lines = [f"Version {number} ({version.made_by}) {state} in {folder.path}"]
    if before and not same:
        then = _described(folder, before, before.active).get("payload_kg")
        if then is not None and abs((now := version.physics.payload[0]) - then) >= _NOTABLE_KG:
            lines.append(f"Its payload is {now:.2f} kg; that of the one before was {then:.2f} kg.")
        lines.append(_ON_A_RUNNING_ARM)
    show({"model": str(folder.path), "active": number}, as_json, *lines)


def _declined(index: Index) -> list[int]:
    return [
        event.version for event in index.events if event.action == "stored" and not event.reason
    ]


def _described(folder: ModelStore, index: Index, number: int) -> dict:
    states = dict.fromkeys(_declined(index), "declined") | dict.fromkeys(index.earlier, "earlier")
    states.update({index.candidate or 0: "candidate", index.active: "active"})
    entry = {"version": number, "state": states.get(number, "unused"), "damage": None}
    try:
        if origin := folder.shelf.origin(number):
            entry.update(origin.model_dump(exclude={"format"}))
        version = folder.shelf.read(number)
        entry.update(
            arm=version.arm, made_by=version.made_by, payload_kg=float(version.physics.payload[0])
        )
    except InputError as error:
        entry["damage"] = str(error)
    return entry


@app.command()
def command(
    model: Kept,
    prune: Annotated[
        int | None, count("Delete all but the newest N versions and those in use.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a model's versions and where they came from, and verify their checksums."""
    run_models(model, prune, as_json)
