"""armtrim models, promote and rollback"""

from armtrim._errors import ArmtrimError, InputError
from armtrim._model.records import Index
from armtrim._model.store import ModelFolder
from armtrim_cli._console import Grid, note, show

_ON_A_RUNNING_ARM = "Running nodes take it up when they start again, or on armtrim/promote."


def run_models(model: str, prune: int | None, as_json: bool) -> None:
    folder = ModelFolder.for_reading(model)
    removed = [] if prune is None else folder.prune(prune)
    index = folder.index()
    numbers = sorted({*folder.shelf.numbers(), index.active})
    versions = [_described(folder, index, number) for number in numbers]
    grid = Grid(
        ["Version", "State", "Made (UTC)", "From", "Arm", "By"],
        [
            [
                str(entry["version"]),
                entry["state"] + ", damaged" * bool(entry["damage"]),
                entry.get("made_at", "")[:16].replace("T", " "),
                str(entry.get("parent") or ""),
                entry.get("arm", ""),
                entry.get("made_by", ""),
            ]
            for entry in versions
        ],
    )
    lines = [entry["damage"] for entry in versions if entry["damage"]]
    lines += [
        f"{event.at}: {event.action} {'to ' * (event.action == 'rolled back')}{event.version}"
        + f": {event.reason}" * bool(event.reason)
        for event in index.events[-5:]
    ]
    if prune is not None:
        lines.append(f"Removed: {', '.join(map(str, removed)) or 'nothing'}")
    result = {"model": str(folder.path), **index.model_dump(), "versions": versions}
    show({**result, "removed": removed}, as_json, grid, *lines)
    if versions[numbers.index(index.active)]["damage"]:
        raise ArmtrimError(f"{folder.path}: the active version is damaged")


def run_promote(model: str, number: int | None, as_json: bool) -> None:
    folder = ModelFolder.for_reading(model)
    declined = folder.exists() and number in _declined(folder.index())
    _show_active(folder, folder.promote(number, "armtrim promote"), as_json)
    if declined:
        note(f"armtrim: version {number} had not passed its checks; `armtrim rollback` undoes this")


def run_rollback(model: str, as_json: bool) -> None:
    folder = ModelFolder.for_reading(model)
    _show_active(folder, folder.rollback("armtrim rollback"), as_json)


def _show_active(folder: ModelFolder, number: int, as_json: bool) -> None:
    text = f"Version {number} ({folder.shelf.read(number).made_by}) is now active in {folder.path}"
    show({"model": str(folder.path), "active": number}, as_json, text, _ON_A_RUNNING_ARM)


def _declined(index: Index) -> list[int]:
    return [
        event.version for event in index.events if event.action == "stored" and not event.reason
    ]


def _described(folder: ModelFolder, index: Index, number: int) -> dict:
    states = dict.fromkeys(_declined(index), "declined") | dict.fromkeys(index.earlier, "earlier")
    states.update({index.candidate or 0: "candidate", index.active: "active"})
    entry = {"version": number, "state": states.get(number, "unused"), "damage": None}
    try:
        if origin := folder.shelf.origin(number):
            entry.update(origin.model_dump(exclude={"format"}))
        version = folder.shelf.read(number)
        entry.update(arm=version.arm, made_by=version.made_by)
    except InputError as error:
        entry["damage"] = str(error)
    return entry
