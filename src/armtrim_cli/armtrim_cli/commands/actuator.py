"""armtrim actuator fit, armtrim actuator simulate"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import ValidationError
from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError, InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.model.bench_actuator import BenchActuator, read_actuator
from armtrim_cli.commands.outputs import require_folder, require_result
from armtrim_cli.console import Grid, progress, show
from armtrim_cli.options import Columns, Json, number
from armtrim_learn.actuator.fit import BenchFit, fit_actuator
from armtrim_learn.actuator.logs import BenchLog, Rig, read_bench_log
from armtrim_learn.actuator.simulate import simulate

app = Typer(help="Model one actuator from bench logs.", no_args_is_help=True, add_completion=False)

SLOW_STEP_S = 0.02  # too slow for any of a small servo's fast effects
SAMPLES_PER_PERIOD = 10


def rig_of(**options: float | None) -> Rig:
    if bool(options["mass"]) != bool(options["length"]):
        raise InputError("--mass and --length go together")
    try:
        return Rig.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{first['loc'][0]}: {first['msg']}") from None


def run_fit(paths: list[Path], out: Path, rig: Rig, columns: Path | None, as_json: bool) -> None:
    require_result(out, *paths, columns)
    _require_no_log(out)
    logs = [read_bench_log(path, rig, columns) for path in paths]
    with progress(f"Fitting {len(logs)} log(s)") as report:
        fit = fit_actuator(logs, report)
    actuator, cautions = fit.actuator, _cautions(fit, logs)
    write_atomically(out, actuator.model_dump_json(indent=2) + "\n")
    result = {
        "out": str(out),
        "parameters": actuator.model_dump(),
        "effects": fit.effects,
        "mean_error_rad": fit.error_rad,
        "held_out_error_rad": fit.held_out_error_rad,
        "play": fit.play and asdict(fit.play),
        "warnings": cautions,
    }
    rows = [
        [name, f"{getattr(actuator, name):.4g}", f"{low:.3g} to {high:.3g}"]
        for name, (low, high) in actuator.ranges.items()
    ]
    lines = [f"Further effects that helped: {', '.join(fit.effects) or 'none'}."]
    if fit.play:
        loaded, released = 1e3 * fit.play.loaded_rad, 1e3 * fit.play.released_rad
        lines.append(f"Play while holding: {loaded:.2f} mrad pushed, {released:.2f} released.")
    lines.append(f"Mean error of the replay: {fit.error_rad:.3g} rad.")
    grid = Grid(["Parameter", "Value", "Range"], rows)
    show(result, as_json, grid, *lines, *cautions, f"Wrote {out}")


def _require_no_log(out: Path) -> None:
    """`--out train/*.json`, with the name forgotten, would replace the first log."""
    if out.is_file() and out.stat().st_size:
        try:
            read_actuator(out)
        except InputError:
            raise error_at(out, None, "exists, and is no actuator; name another file") from None


def run_simulate(
    params: Path, paths: list[Path], out: Path, rig: Rig, columns: Path | None, as_json: bool
) -> None:
    written = [out / f"{path.stem}.csv" for path in paths]
    require_folder(out)
    for index, (path, target) in enumerate(zip(paths, written, strict=True)):
        if target in written[:index]:
            raise error_at(path, None, f"another log has this name, and would share {target}")
        require_result(target, params, *paths, columns)
    actuator = read_actuator(params)
    logs = [read_bench_log(path, rig, columns, measured=False) for path in paths]
    for log, target in zip(logs, written, strict=True):
        position = simulate(actuator, log)
        if not np.isfinite(position).all():
            raise ArmtrimError(f"{log.source}: the replay diverges with {params}")
        rows = zip(log.stamps.tolist(), position.tolist(), strict=True)
        write_atomically(target, "time,position\n" + "".join(f"{t},{q:.9g}\n" for t, q in rows))
    warnings = _of_logs(logs)
    result = {"out": str(out), "files": [str(path) for path in written], "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(logs)} file(s) to {out}")


def _of_logs(logs: list[BenchLog]) -> list[str]:
    return [f"{log.source.name}: {warning}" for log in logs for warning in log.warnings]


def _cautions(fit: BenchFit, logs: list[BenchLog]) -> list[str]:
    found = _of_logs(logs)
    step_s = min(log.step_s for log in logs)
    if hidden := _too_fast_for(fit.actuator, step_s):
        found.append(f"Sampled at {1 / step_s:.3g} Hz, too slowly to show: {', '.join(hidden)}.")
    if fit.unseen:
        found.append(f"Not identifiable from these logs: {', '.join(fit.unseen)}.")
    if not any(log.rig.weight_nm or log.effort is not None for log in logs):
        found.append(
            "With no known load, torques and inertia are right only relative to each other; "
            "hang a weight on the actuator and give --mass and --length."
        )
    return found


def _too_fast_for(a: BenchActuator, step_s: float) -> list[str]:
    kt, slow = a.torque_constant, step_s > SLOW_STEP_S
    drag = a.viscous_nms + (kt**2 / a.resistance_ohm if a.resistance_ohm else 0.0)
    hidden = {
        "delay_s": 0 < a.delay_s < step_s / 2,
        "bandwidth_hz": (a.bandwidth_hz or 0.0) * step_s * SAMPLES_PER_PERIOD > 1,
        "rotor_inertia_kgm2": a.rotor_inertia_kgm2 < drag * step_s,
    }
    return [name for name, unseen in hidden.items() if unseen or slow]


BenchLogs = Annotated[list[Path], Argument(metavar="LOG...", help="BAM JSON or CSV bench logs.")]


Mass = Annotated[float, number("For CSV: the pendulum's weight, in kg.")]


Length = Annotated[float, number("For CSV: from the shaft to that weight, in m.")]


Kp = Annotated[float | None, number("For CSV: the firmware's position gain.")]


Vin = Annotated[float | None, number("For CSV: the supply, in V.")]


@app.command("fit")
def actuator_fit(
    logs: BenchLogs,
    out: Annotated[Path, Option(help="The JSON file to write.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Fit the motor, friction, delay and backlash."""
    require_extra("actuator", "numba")
    run_fit(logs, out, rig_of(mass=mass, length=length, kp=kp, vin=vin), columns, as_json)


@app.command("simulate")
def actuator_simulate(
    logs: BenchLogs,
    params: Annotated[Path, Option(help="A fitted actuator, or a published BAM file.")],
    out: Annotated[Path, Option(help="The folder to write to: a CSV file for each log.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Replay the logs' targets open loop, from the first measured position."""
    require_extra("actuator", "numba")
    rig = rig_of(mass=mass, length=length, kp=kp, vin=vin)
    run_simulate(params, logs, out, rig, columns, as_json)
