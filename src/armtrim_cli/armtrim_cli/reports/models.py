"""Describes the versions in a model folder, for `armtrim models`, `promote` and `rollback`."""

import shlex

from armtrim.errors import InputError
from armtrim.registry.store import Index, ModelStore
from armtrim_cli.console import Grid

_EVENTS_SHOWN = 5
_NOTABLE_PAYLOAD_CHANGE_KG = 0.05
_ON_A_RUNNING_ARM = "Running nodes take it up when they start again, or on armtrim/promote."


def declined_versions(index: Index) -> list[int]:
    """Return the numbers of the versions that were stored without passing their checks."""
    return [
        event.version for event in index.events if event.action == "stored" and not event.reason
    ]


def how_to_promote(store: ModelStore, number: int) -> str:
    """Return a sentence that says how to activate a version which did not pass its checks."""
    command = f"armtrim promote --model {shlex.quote(str(store.path))} --version {number}"
    return f"If you know that it is right, activate it with `{command}`"


def version_record(store: ModelStore, index: Index, number: int) -> dict:
    """Return a version's state and origin. If it cannot be read, `damage` says why."""
    record = {"version": number, "state": _state(index, number), "damage": None}
    try:
        origin = store.versions.origin(number)
        if origin:
            record.update(origin.model_dump(exclude={"format"}))
        version = store.versions.read(number)
        record["arm"] = version.arm
        record["made_by"] = version.made_by
        record["payload_kg"] = float(version.physics.payload[0])
    except InputError as error:
        record["damage"] = str(error)
    return record


def versions_grid(records: list[dict]) -> Grid:
    """Return a table with a row for each result of `version_record`."""
    rows = []
    for record in records:
        state = record["state"]
        if record["damage"]:
            state += ", damaged"
        to_the_minute = record.get("made_at", "")[:16].replace("T", " ")
        payload = f"{record['payload_kg']:.2f}" if "payload_kg" in record else ""
        rows.append(
            [
                str(record["version"]),
                state,
                to_the_minute,
                str(record.get("parent") or ""),
                record.get("arm", ""),
                payload,
                record.get("made_by", ""),
            ]
        )
    return Grid(["Version", "State", "Made (UTC)", "Parent", "Arm", "Payload, kg", "Made by"], rows)


def event_lines(index: Index) -> list[str]:
    """Return a heading and a line for each of the folder's latest events, if it has any."""
    if not index.events:
        return []
    lines = ["Latest events:"]
    for event in index.events[-_EVENTS_SHOWN:]:
        action = "rolled back to" if event.action == "rolled back" else event.action
        line = f"  {event.at}: {action} {event.version}"
        if event.reason:
            line += f": {event.reason}"
        lines.append(line)
    return lines


def activation_lines(store: ModelStore, before: Index | None, number: int) -> list[str]:
    """Say that version `number` is active, and what that changes.

    `before` is the index as it was before the change, or None if that was damaged.
    """
    version = store.versions.read(number)
    name = f"Version {number} ({version.made_by})"
    if before is not None and before.active == number:
        return [f"{name} was already active in {store.path}"]
    lines = [f"{name} is now active in {store.path}"]
    if before is None:
        return lines
    old_kg = version_record(store, before, before.active).get("payload_kg")
    new_kg = version.physics.payload[0]
    if old_kg is not None and abs(new_kg - old_kg) >= _NOTABLE_PAYLOAD_CHANGE_KG:
        lines.append(f"Its payload is {new_kg:.2f} kg; that of the one before was {old_kg:.2f} kg.")
    lines.append(_ON_A_RUNNING_ARM)
    return lines


def _state(index: Index, number: int) -> str:
    if number == index.active:
        return "active"
    if number == index.candidate:
        return "candidate"
    if number in index.earlier:
        return "earlier"
    if number in declined_versions(index):
        return "declined"
    return "unused"
