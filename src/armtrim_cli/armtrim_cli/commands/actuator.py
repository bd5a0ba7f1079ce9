"""`armtrim actuator fit` and `armtrim actuator simulate` model one actuator on a test bench."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import ValidationError
from typer import Argument, Option, Typer

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import write_atomically
from armtrim.model.bench_actuator import BenchActuator, read_actuator
from armtrim_cli.commands.outputs import require_folder, require_result
from armtrim_cli.console import Grid, progress, show
from armtrim_cli.options import Columns, Json, float_option
from armtrim_learn.actuator.logs import BenchLog, Rig, read_bench_log

if TYPE_CHECKING:
    from armtrim_learn.actuator.fit import BenchFit

SLOW_STEP_S = 0.02  # too slow for any of a small servo's fast effects
SAMPLES_PER_PERIOD = 10  # what it takes to show a bandwidth

BenchLogs = Annotated[list[Path], Argument(metavar="LOG...", help="BAM JSON or CSV bench logs.")]
Mass = Annotated[float, float_option("For CSV: the pendulum's weight, in kg.")]
Length = Annotated[float, float_option("For CSV: from the shaft to that weight, in m.")]
Kp = Annotated[float | None, float_option("For CSV: the firmware's position gain.")]
Vin = Annotated[float | None, float_option("For CSV: the supply voltage, in V.")]

app = Typer(help="Model one actuator from bench logs.", no_args_is_help=True, add_completion=False)


@app.command("fit")
def run_fit(
    log_paths: BenchLogs,
    out: Annotated[Path, Option(help="The JSON file to write.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Fit the motor, friction, delay and backlash."""
    from armtrim_learn.actuator.fit import fit_actuator

    rig = _rig(mass, length, kp, vin)
    _require_new_or_actuator(out)
    require_result(out, *log_paths, columns)
    logs = [read_bench_log(path, rig, columns) for path in log_paths]
    with progress(f"Fitting {len(logs)} log(s)") as report_progress:
        fit = fit_actuator(logs, report_progress)
    write_atomically(out, fit.actuator.model_dump_json(indent=2) + "\n")

    warnings = _log_warnings(logs) + _fit_warnings(fit, logs)
    result = {
        "out": str(out),
        "parameters": fit.actuator.model_dump(),
        "effects": fit.effects,
        "mean_error_rad": fit.error_rad,
        "held_out_error_rad": fit.held_out_error_rad,
        "play": asdict(fit.backlash) if fit.backlash else None,
        "warnings": warnings,
    }
    grid = _parameter_grid(fit.actuator)
    show(result, as_json, grid, *_fit_summary(fit), *warnings, f"Wrote {out}")


@app.command("simulate")
def run_simulate(
    log_paths: BenchLogs,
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
    from armtrim_learn.actuator.simulate import simulate

    rig = _rig(mass, length, kp, vin)
    require_folder(out)
    files = []
    for path in log_paths:
        file = out / f"{path.stem}.csv"
        if file in files:
            raise error_at(path, None, f"another log has this name, and would share {file}")
        require_result(file, params, *log_paths, columns)
        files.append(file)

    actuator = read_actuator(params)
    logs = [read_bench_log(path, rig, columns, measured=False) for path in log_paths]
    for log, file in zip(logs, files, strict=True):
        position = simulate(actuator, log)
        if not np.isfinite(position).all():
            raise ArmtrimError(f"{log.source}: the replay diverges with {params}")
        write_atomically(file, _position_csv(log.stamps, position))

    warnings = _log_warnings(logs)
    result = {"out": str(out), "files": [str(file) for file in files], "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(logs)} file(s) to {out}")


def _rig(mass: float, length: float, kp: float | None, vin: float | None) -> Rig:
    if bool(mass) != bool(length):
        raise InputError("--mass and --length go together")
    try:
        return Rig(mass=mass, length=length, kp=kp, vin=vin)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{first['loc'][0]}: {first['msg']}") from None


def _require_new_or_actuator(out: Path) -> None:
    """Refuse to replace other files. With its name forgotten, `--out logs/*.json` names a log."""
    if os.path.isfile(out) and out.stat().st_size:  # noqa: PTH113 (never raises)
        try:
            read_actuator(out)
        except InputError:
            raise error_at(out, None, "exists, and is no actuator; name another file") from None


def _position_csv(stamps: Array, positions: Array) -> str:
    lines = ["time,position\n"]
    for stamp, position in zip(stamps.tolist(), positions.tolist(), strict=True):
        lines.append(f"{stamp},{position:.9g}\n")
    return "".join(lines)


def _parameter_grid(actuator: BenchActuator) -> Grid:
    rows = [
        [name, f"{getattr(actuator, name):.4g}", f"{low:.3g} to {high:.3g}"]
        for name, (low, high) in actuator.ranges.items()
    ]
    return Grid(["Parameter", "Value", "Range"], rows)


def _fit_summary(fit: "BenchFit") -> list[str]:
    lines = [f"Further effects that helped: {', '.join(fit.effects) or 'none'}."]
    if fit.backlash:
        lines.append(
            f"Backlash while holding: {1e3 * fit.backlash.loaded_rad:.2f} mrad pushed, "
            f"{1e3 * fit.backlash.released_rad:.2f} released."
        )
    lines.append(f"Mean error of the replay: {fit.error_rad:.3g} rad.")
    return lines


def _log_warnings(logs: list[BenchLog]) -> list[str]:
    return [f"{log.source.name}: {warning}" for log in logs for warning in log.warnings]


def _fit_warnings(fit: "BenchFit", logs: list[BenchLog]) -> list[str]:
    warnings = []
    step_s = min(log.step_s for log in logs)
    too_fast = _parameters_too_fast_for(step_s, fit.actuator)
    if too_fast:
        names = ", ".join(too_fast)
        warnings.append(f"Sampled at {1 / step_s:.3g} Hz, too slowly to show: {names}.")
    if fit.unconstrained:
        warnings.append(f"Not identifiable from these logs: {', '.join(fit.unconstrained)}.")
    if not any(log.rig.weight_nm or log.effort is not None for log in logs):
        warnings.append(
            "With no known load, torques and inertia are right only relative to each other; "
            "hang a weight on the actuator and give --mass and --length."
        )
    return warnings


def _parameters_too_fast_for(step_s: float, actuator: BenchActuator) -> list[str]:
    """Return the parameters whose effect is over between two samples that are `step_s` apart."""
    if step_s > SLOW_STEP_S:
        return ["delay_s", "bandwidth_hz", "rotor_inertia_kgm2"]
    names = []
    if 0 < actuator.delay_s < step_s / 2:
        names.append("delay_s")
    if actuator.bandwidth_hz and actuator.bandwidth_hz * step_s * SAMPLES_PER_PERIOD > 1:
        names.append("bandwidth_hz")
    damping_nms = actuator.viscous_nms
    if actuator.resistance_ohm:  # back EMF damps the motor too
        damping_nms += actuator.torque_constant**2 / actuator.resistance_ohm
    if actuator.rotor_inertia_kgm2 < damping_nms * step_s:
        names.append("rotor_inertia_kgm2")
    return names
