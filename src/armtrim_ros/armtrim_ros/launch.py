"""The `armtrim_graph` program, which tells a launch file what to start.

Its one argument is the launch file's request, as JSON. It prints the processes as JSON, or says on
standard error what is wrong with the request.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from armtrim.errors import ArmtrimError, InputError, require_extra
from armtrim.installation import require_working_pinocchio
from armtrim_ros.network import require_loopback_support, simulation_environment

MAX_DOMAIN = 232


def main() -> int:
    """Answer the request on the command line, and return the exit status."""
    try:
        if len(sys.argv) != 2 or not sys.argv[1].startswith("{"):
            raise InputError("armtrim_graph serves the launch files; use `ros2 launch`")
        require_extra("ros", "rclpy")
        require_working_pinocchio()
        print(json.dumps(plan(**json.loads(sys.argv[1]))))
    except ArmtrimError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


def plan(
    defaults: Mapping[str, str],
    given: Mapping[str, str],
    fixed: Mapping[str, Any],
    pushed_namespace: str,
) -> dict[str, Any]:
    """Check a launch file's arguments, and return the processes that they ask for.

    Args:
        defaults: Every argument of the launch file, with its default.
        given: Those that the user gave, which override the parameter file.
        fixed: The settings that the launch file decides itself.
        pushed_namespace: The namespace of an including launch file.
    """
    from armtrim_ros.graph import processes
    from armtrim_ros.settings import settings_from

    arguments = {**defaults, **given}
    if not arguments["namespace"].startswith("/"):
        arguments["namespace"] = f"{pushed_namespace.rstrip('/')}/{arguments['namespace']}"
    environment = None
    notes = []
    if "domain" in arguments:
        domain = arguments.pop("domain")
        if not (domain.isdecimal() and int(domain) <= MAX_DOMAIN):
            raise InputError(f"domain '{domain}' is not a number from 0 to {MAX_DOMAIN}")
        environment = simulation_environment(int(domain))
        require_loopback_support()
        notes.append(f"To reach these nodes: export ROS_DOMAIN_ID={domain}")
    settings = settings_from({**arguments, **fixed}, given={*given, *fixed})
    return {
        "python": sys.executable,
        "environment": environment,
        "notes": notes,
        "processes": [asdict(process) for process in processes(settings)],
    }
