"""armtrim run"""

import contextlib
import time

from armtrim.errors import require_extra
from armtrim_cli.console import note
from armtrim_ros.graph import Settings, processes
from armtrim_ros.processes import ProcessGroup


def run_graph(settings: Settings) -> None:
    graph = processes(settings)
    require_extra("ros", "rclpy")
    with contextlib.suppress(KeyboardInterrupt), ProcessGroup(graph) as supervisor:
        note(f"Started in {settings.mode} mode: {', '.join(supervisor.pids)}. Ctrl-C stops them.")
        while True:
            time.sleep(0.1)
            for news in supervisor.check():
                note(f"armtrim: {news}; the others go on")
