"""Runs a launch file against a stand-in for ROS's launch packages, and prints what it would start.

    python -I -S launch_probe.py LAUNCH_FILE alone|included [NAME:=VALUE ...]

With those flags nothing but the standard library can be imported. The pseudo-argument `exit:=NAME`
then has that process refuse its input. test_ros2_launch.py tries the real packages.
"""

import json
import runpy
import sys
from types import ModuleType, SimpleNamespace


class Action(SimpleNamespace):
    def __init__(self, *arguments, **options):
        super().__init__(positional=arguments, process_details={"pid": 1}, **options)


KINDS = {
    "launch": ("LaunchContext", "LaunchDescription"),
    "launch.actions": ("DeclareLaunchArgument", "EmitEvent", "LogInfo", "OpaqueFunction"),
    "launch.events.process": ("SignalProcess",),
    "launch.logging": (),
    "launch_ros.actions": ("Node",),
}
for module, names in KINDS.items():
    sys.modules[module] = ModuleType(module)
    vars(sys.modules[module]).update({name: type(name, (Action,), {}) for name in names})


def visit(actions, context):
    for action in actions or ():
        kind = type(action).__name__
        if kind == "DeclareLaunchArgument":
            context.launch_configurations.setdefault(*action.positional, action.default_value)
        elif kind == "OpaqueFunction":
            yield from visit(action.function(context), context)
        elif kind == "Node":
            yield action


def main(file, place, *words):
    given = dict(word.split(":=", 1) for word in words)
    exiting = given.pop("exit", None)
    argv = [f"{name}:={value}" for name, value in given.items()]
    context = SimpleNamespace(launch_configurations=given, argv=argv, is_shutdown=False)
    result = {"logged": [], "raised": "", "nodes": {}, "signalled": []}
    logger = SimpleNamespace(error=result["logged"].append)
    sys.modules["launch.logging"].get_logger = lambda _: logger
    sys.argv = ["ros2", "launch", file if place == "alone" else "cell.launch.py", *argv]
    try:
        (entities,) = runpy.run_path(file)["generate_launch_description"]().positional
        nodes = {node.exec_name: node for node in visit(entities, context)}
        for name, node in nodes.items():
            result["nodes"][name] = {k: v for k, v in vars(node).items() if k != "on_exit"}
        if exiting:
            (stop,) = nodes[exiting].on_exit(SimpleNamespace(returncode=2), context)
            running = {**nodes, "driver": Action()}
            result["signalled"] = [k for k in running if stop.event.process_matcher(running[k])]
    except RuntimeError as error:
        result["raised"] = str(error)
    print(json.dumps({**result, "left": context.launch_configurations}))


main(*sys.argv[1:])
