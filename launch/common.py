"""What the three launch files share.

`ros2 launch` runs under the system's Python, which need not have armtrim's dependencies. So this
imports nothing of armtrim's. It asks the `armtrim_graph` program, which runs in armtrim's own
environment, to check the arguments and to say which processes to start.

An exception or a shutdown here would end the whole launch. If another launch file includes ours,
that would stop its driver, and a servo arm falls when its driver stops. So then a failure is only
logged, and ends only armtrim's own nodes.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, EmitEvent, LogInfo, OpaqueFunction
from launch.events.process import SignalProcess
from launch.logging import get_logger
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription

BAD_INPUT_STATUS = 2
DESCRIPTIONS = {
    "robot": "A built-in robot's name, or a profile.",
    "model": "A model folder, or a shipped model's name. Without one: the URDF alone.",
    "mode": "shadow sends no command; live does, once enabled.",
    "trim": "false: feed the URDF alone forward, with no residual.",
    "authority": "The fraction of the trim to apply, or one for each joint: 1,1,0.5.",
    "adapt": "Learn while the arm works.",
    "promotion": "manual: what is learned waits for armtrim/promote. Or automatic.",
    "trainer": "false: the trainer runs on another computer.",
    "train_every_s": "The time between the trainer's rounds. 0: on armtrim/train only.",
    "alternate_s": "Turn the trim off and on this often. 0: never.",
    "cpus": "Pin the controller and the guard to these cores, such as 2,3.",
    "priority": "Their real-time priority, 1 to 99. 0: normal.",
    "planner": "Also start the planner, which takes goals.",
    "scene": "The planner's obstacles: a MoveIt scene, in YAML.",
    "srdf": "Which links may touch. Without one: found by sampling.",
    "tool": "The link that pose goals are for.",
    "cameras": "A file that lists depth cameras. The planner then needs their map.",
    "obstacles": "A MoveIt scene that only the simulated cameras see.",
    "clock": "lockstep: the simulated arm waits for every node. Or wall.",
    "surface": "Give the simulated arm a wrist sensor and a plate to press on.",
    "domain": "The nodes' own ROS_DOMAIN_ID. Never use a real arm's.",
    "bag": "The log to play: a bag or a CSV file.",
    "out": "A CSV file for the controller's commands.",
    "speed": "The most seconds of the log to play in a second. 0: no limit.",
    "composed": "Run dynamics, policy and controller on one thread.",
    "namespace": "A prefix for every node, topic and service.",
    "params_file": "A ROS parameter file. The arguments that you give override it.",
    "use_sim_time": "Follow /clock, as Gazebo publishes it.",
    "log_level": "debug, info, warn, error or fatal.",
}
EVERY_FILE = {
    "composed": "false",
    "namespace": "",
    "params_file": "",
    "use_sim_time": "false",
    "log_level": "info",
}
PLANNING = {"planner": "false", "scene": "", "srdf": "", "tool": "", "cameras": ""}


class Graph:
    """One launch file's nodes.

    Args:
        file: The launch file.
        defaults: Its own arguments, with their defaults.
        fixed: The settings that make it what it is, which nothing overrides.
    """

    def __init__(self, file: str, defaults: dict[str, str], fixed: dict[str, Any]) -> None:
        self._file = Path(file)
        self._defaults = defaults | EVERY_FILE
        self._fixed = fixed
        self._given: dict[str, str] = {}
        self._nodes: list[Node] = []
        self._stopping = False

    def description(self) -> LaunchDescription:
        """The arguments and the nodes. The declarations refuse nothing: launch would raise."""
        declarations = [
            DeclareLaunchArgument(name, default_value=default, description=DESCRIPTIONS[name])
            for name, default in self._defaults.items()
        ]
        first = OpaqueFunction(function=self._note_given_arguments)
        return LaunchDescription([first, *declarations, OpaqueFunction(function=self._start)])

    def _note_given_arguments(self, context: LaunchContext) -> None:
        values = context.launch_configurations
        self._given = {name: values[name] for name in self._defaults if name in values}

    def _start(self, context: LaunchContext) -> list:
        # Our defaults must not become an including file's values, nor those of a second arm.
        for name in self._defaults.keys() - self._given.keys():
            context.launch_configurations.pop(name, None)
        misspelling = self._misspelling(context)
        if misspelling:
            return self._fail(misspelling)
        plan = self._plan(context)
        if "error" in plan:
            return self._fail(plan["error"])
        self._nodes = [self._node(plan, process) for process in plan["processes"]]
        return [*(LogInfo(msg=note) for note in plan["notes"]), *self._nodes]

    def _misspelling(self, context: LaunchContext) -> str:
        """Launch ignores an unknown argument, so `athority:=0.25` would give full authority."""
        if self._is_included():  # the command line is then the other file's
            return ""
        for word in context.argv:
            name = word.partition(":=")[0]
            if name not in self._defaults and not name.startswith("launch-"):
                nearest = get_close_matches(name, self._defaults, n=1)
                hint = f"did you mean '{nearest[0]}'?" if nearest else "--show-args lists them"
                return f"{self._file.name} has no argument '{name}'; {hint}"
        return ""

    def _plan(self, context: LaunchContext) -> dict[str, Any]:
        program = shutil.which("armtrim_graph", path=self._program_folders())
        if program is None:
            return {"error": "armtrim_graph is not installed: see armtrim's docs/install.md"}
        request = {
            "defaults": self._defaults,
            "given": self._given,
            "fixed": self._fixed,
            "pushed_namespace": context.launch_configurations.get("ros_namespace") or "",
        }
        try:
            done = subprocess.run([program, json.dumps(request)], capture_output=True, text=True)
        except OSError as error:
            return {"error": f"{program} does not start ({error.strerror}): build armtrim again"}
        if done.returncode:
            return {"error": done.stderr.strip() or f"{program} failed"}
        return json.loads(done.stdout.splitlines()[-1])

    def _program_folders(self) -> str:
        """Those of a colcon workspace, of a pip installation, and of a clone, in that order."""
        prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
        folders = [Path(prefix, "lib", "armtrim_ros") for prefix in prefixes]
        here = self._file.absolute().parent
        folders += [here.parent.parent.parent / "bin", Path(sys.executable).parent]
        folders += [*map(Path, os.get_exec_path()), here.parent / ".venv" / "bin"]
        return os.pathsep.join(map(str, folders))

    def _node(self, plan: dict[str, Any], process: dict[str, Any]) -> Node:
        return Node(
            executable=plan["python"],
            exec_name=process["name"],
            namespace=process["namespace"],
            arguments=process["arguments"],
            parameters=[process["parameters"]],
            ros_arguments=["--log-level", process["log_level"]],
            env=plan["environment"],
            output="screen",
            on_exit=lambda event, context: self._on_exit(process, event.returncode, context),
        )

    def _on_exit(self, process: dict[str, Any], status: int, context: LaunchContext) -> list:
        ends_the_graph = process["essential"] or status == BAD_INPUT_STATUS
        if self._stopping or context.is_shutdown or not ends_the_graph:
            return []
        self._stopping = True
        if status:
            self._fail(f"the {process['name']} node exited with status {status}")
        # Unlike this event, ShutdownProcess reaches every process, whatever its matcher.
        stop = SignalProcess(signal_number=signal.SIGINT, process_matcher=self._has_started)
        return [EmitEvent(event=stop)]

    def _has_started(self, action: Any) -> bool:
        return action in self._nodes and "pid" in (action.process_details or {})

    def _fail(self, message: str) -> list:
        if not self._is_included():
            raise RuntimeError(f"armtrim: {message}")  # so that `ros2 launch` exits with a failure
        get_logger("armtrim").error(f"{message}. armtrim is not running; the rest goes on.")
        return []

    def _is_included(self) -> bool:
        """Whether `ros2 launch` was asked for any other file than ours."""
        by_package = f" armtrim_bringup {self._file.name} " in f" {' '.join(sys.argv)} "
        by_path = os.path.realpath(self._file) in map(os.path.realpath, sys.argv)
        return not (by_package or by_path)
