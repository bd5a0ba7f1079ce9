"""armtrim record"""

import os
from pathlib import Path

from armtrim._errors import ArmtrimError, located, require_extra
from armtrim_cli._commands.outputs import require_folder
from armtrim_cli._console import Grid, note, show


def run_record(out: Path, seconds: float | None, topic: str, namespace: str, as_json: bool) -> None:
    if os.path.lexists(out):
        raise located(out, None, "exists already; name a new folder for the bag")
    require_folder(out)
    require_extra("ros", "rclpy")
    from armtrim_ros._record import record

    note("Waiting for a joint state ...")
    started = f"Recording {f'for {seconds:g} s' if seconds else 'until Ctrl-C'} ..."
    try:
        counts = record(out, seconds, topic, namespace, lambda: note(started))
    except OSError as error:
        raise ArmtrimError(f"{out}: cannot be written: {error.strerror}") from None
    grid = Grid(["Topic", "Messages"], [[name, str(count)] for name, count in counts.items()])
    show({"out": str(out), "messages": counts}, as_json, grid, f"Wrote {out}")
