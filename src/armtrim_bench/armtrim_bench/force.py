"""How well the simulated reference arm holds a force while it slides."""

from armtrim.errors import require_extra
from armtrim.loop import Loop
from armtrim.robot.load import load_robot
from armtrim_cli.console import note

FORCE_N, SLIDE_S, SEEDS = 10.0, 10.0, (11, 12, 13)
CASES = {"sensor": ("ur5e", False), "sensorless": ("ur5e", True), "sensor_urdf_alone": ("", False)}
METHOD = (
    f"Simulated: `armtrim press` with seeds {SEEDS}, each of which draws a surface, a path and the "
    f"sensor's errors. Each ratio is the worst seed's RMS error in MuJoCo's contact force, over "
    f"{SLIDE_S:g} s of sliding, as a share of the {FORCE_N:g} N asked for; 1 after a fault."
)


def measure() -> dict:
    require_extra("sim", "mujoco")
    from armtrim_sim.contact import demonstration

    robot, errors, peaks, paths = load_robot("ur5e_reference"), {}, {}, {}
    for name, (model, sensorless) in CASES.items():
        note(f"{name} ...")
        traces = [
            demonstration(Loop(robot, model), [seed], FORCE_N, SLIDE_S, sensorless)[0]
            for seed in SEEDS
        ]
        errors[name] = [min(trace.error_n, FORCE_N) for trace in traces]
        peaks[name] = [float(trace.force_n.max()) for trace in traces]
        paths[name] = [None if trace.fault else trace.path_error_m for trace in traces]
    ratios = {name: max(found) / FORCE_N for name, found in errors.items()}
    return {"ratios": ratios, "method": METHOD, "rms_n": errors, "peak_n": peaks, "path_m": paths}
