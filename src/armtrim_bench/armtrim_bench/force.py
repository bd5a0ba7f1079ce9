"""Measures how well the simulated reference arm holds a contact force while it slides."""

from armtrim.errors import require_extra
from armtrim.loop import Loop
from armtrim.robot.load import load_robot
from armtrim_cli.console import note

FORCE_N = 10.0
SLIDE_S = 10.0
SEEDS = (11, 12, 13)
METHOD = (
    f"Simulated: `armtrim press` with seeds {SEEDS}, each of which draws a surface, a path and the "
    f"sensor's errors. Each ratio is the worst seed's RMS error in MuJoCo's contact force, over "
    f"{SLIDE_S:g} s of sliding, as a fraction of the {FORCE_N:g} N asked for; 1 after a fault."
)


def measure() -> dict:
    """Press and slide with a force sensor, without one, and with a sensor but no model."""
    require_extra("sim", "mujoco")
    from armtrim_sim.contact import Trace, demonstration

    robot = load_robot("ur5e_reference")

    def slide(model: str, sensorless: bool) -> list[Trace]:
        traces = []
        for seed in SEEDS:
            trace, _ = demonstration(Loop(robot, model), [seed], FORCE_N, SLIDE_S, sensorless)
            traces.append(trace)
        return traces

    cases = {}
    note("With a force sensor ...")
    cases["sensor"] = slide(model="ur5e", sensorless=False)
    note("Without a force sensor ...")
    cases["sensorless"] = slide(model="ur5e", sensorless=True)
    note("With a force sensor, on the URDF alone ...")
    cases["sensor_urdf_alone"] = slide(model="", sensorless=False)

    rms_n = {}
    peak_n = {}
    path_m = {}
    for name, traces in cases.items():
        rms_n[name] = [min(trace.error_n, FORCE_N) for trace in traces]
        peak_n[name] = [float(trace.force_n.max()) for trace in traces]
        path_m[name] = [None if trace.fault else trace.path_error_m for trace in traces]
    ratios = {name: max(errors_n) / FORCE_N for name, errors_n in rms_n.items()}
    return {"ratios": ratios, "method": METHOD, "rms_n": rms_n, "peak_n": peak_n, "path_m": path_m}
