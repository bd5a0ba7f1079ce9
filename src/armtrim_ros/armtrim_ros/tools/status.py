"""The latest status of each armtrim node on /diagnostics, and how long ago it came."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from armtrim_ros.parameters import NODE_PARAMETERS

SILENT_AFTER_S = 3.0  # every node repeats its status each second
FOUND_WITHIN_S = 10.0  # discovery can take several seconds on a busy computer
_LEVELS = {b"\x00": "ok", b"\x01": "warning", b"\x02": "error"}
_PREFIX = "armtrim_"
_NOT_IN_EVERY_GRAPH = ("sim", "guard", "planner", "player", "mapper", "camera")
_IN_EVERY_GRAPH = [node for node in NODE_PARAMETERS if node not in _NOT_IN_EVERY_GRAPH]


@dataclass(frozen=True)
class Row:
    """One node's line in the output of `armtrim status`."""

    node: str  # with its namespace
    level: str  # ok, warning, error, silent, or waiting for its first report
    message: str
    age_s: float | None = None  # None if it was never heard
    values: dict[str, str] = field(default_factory=dict)


class StatusTable:
    """Collects the statuses of the nodes in `namespace`, or of every arm if that is empty."""

    def __init__(self, namespace: str) -> None:
        self._namespace = f"/{namespace.strip('/')}".rstrip("/") if namespace else None
        self._expected_since: dict[str, float] = {}
        self._heard: dict[str, tuple[float, Row]] = {}

    def hear(self, statuses: Iterable[Any], now_s: float) -> None:
        """Take the DiagnosticStatus entries of a message that came at `now_s`."""
        for status in statuses:
            if self._shows(status.name):
                level = _LEVELS.get(status.level, "error")
                values = {pair.key: pair.value for pair in status.values}
                row = Row(status.name, level, status.message, values=values)
                self._heard[status.name] = (now_s, row)

    def rows(self, now_s: float, in_graph: Iterable[str] = ()) -> list[Row]:
        """Return a row for each node that has reported or ought to, sorted by name.

        `in_graph` names the nodes that ROS knows of. A frozen one is there, but says nothing.
        """
        rows = {}
        for name, (heard_s, row) in self._heard.items():
            age_s = now_s - heard_s
            level = "silent" if age_s > SILENT_AFTER_S else row.level
            rows[name] = replace(row, level=level, age_s=round(age_s, 2))
        for name in self._expected(in_graph) - rows.keys():
            since_s = self._expected_since.setdefault(name, now_s)
            if now_s - since_s > FOUND_WITHIN_S:
                rows[name] = Row(name, "silent", "never heard")
            else:
                rows[name] = Row(name, "waiting", "not heard yet")
        return [rows[name] for name in sorted(rows)]

    def _expected(self, in_graph: Iterable[str]) -> set[str]:
        """Return our nodes that are known to exist, and those that their graphs must have too."""
        expected = set(self._heard)
        for name in in_graph:
            if self._shows(name) and name.rpartition(_PREFIX)[2] in NODE_PARAMETERS:
                expected.add(name)
        namespaces = {name.rpartition("/")[0] for name in expected}
        for namespace in namespaces:
            expected.update(f"{namespace}/{_PREFIX}{node}" for node in _IN_EVERY_GRAPH)
        return expected

    def _shows(self, name: str) -> bool:
        namespace, _, node = name.rpartition("/")
        return node.startswith(_PREFIX) and self._namespace in (None, namespace)
