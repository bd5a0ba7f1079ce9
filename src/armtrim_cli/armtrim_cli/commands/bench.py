"""`armtrim bench` runs one of the benchmarks in `armtrim_bench`.

That package imports this one, so it is loaded by name and never imported statically.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError, InputError, require_extra, suggestion
from armtrim_cli.console import Grid, show
from armtrim_cli.options import Json

PACKAGE = "armtrim_bench"
MAX_RUNS = 1_000_000

# The extra, and a module of it, that a benchmark needs before it can be imported.
_EXTRAS = {
    "body": ("motion", "numba"),
    "elastic": ("elastic", "torch"),
    "faults": ("sim", "mujoco"),
    "gate": ("sim", "mujoco"),
    "ik": ("motion", "numba"),
    "learn": ("learn", "torch"),
    "map": ("motion", "numba"),
    "plan": ("motion", "numba"),
    "springs": ("learn", "torch"),
    "stream": ("learn", "torch"),
}

app = Typer(add_completion=False)


def benchmark_names() -> list[str]:
    """Return the names of the benchmarks, or raise an `ArmtrimError` if they are not installed."""
    if find_spec(PACKAGE) is None:
        raise ArmtrimError(
            f"the benchmarks are not installed: build the package {PACKAGE} in this workspace"
        )
    return import_module(PACKAGE).NAMES


@app.command()
def run_bench(
    name: Annotated[str, Argument(metavar="NAME", help=f"One of {', '.join(benchmark_names())}.")],
    runs: Annotated[
        int | None,
        Option(min=1, max=MAX_RUNS, help="For `faults` and `gate`: how many seeds to run."),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, help="For `faults` and `gate`: the first seed.")
    ] = None,
    part: Annotated[
        str | None, Option(help="For `learn`: only real, policy, online or repeats.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a part of armtrim on this computer, beside its baselines where it has any."""
    names = benchmark_names()
    if name not in names:
        raise InputError(f"unknown benchmark '{name}'; {suggestion(name, names)}")
    given = {"runs": runs, "seed": seed, "part": part}
    options = {option: value for option, value in given.items() if value is not None}
    if (runs is not None or seed is not None) and name not in ("faults", "gate"):
        raise InputError("--runs and --seed are only for the benchmark 'faults' or 'gate'")
    if part is not None and name != "learn":
        raise InputError("--part is only for the benchmark 'learn'")
    if name in _EXTRAS:
        extra, module = _EXTRAS[name]
        require_extra(extra, module)
    result = import_module(f"{PACKAGE}.{name}").measure(**options)
    rows = [[ratio, f"{value:.3g}"] for ratio, value in result["ratios"].items()]
    tables = [Grid(table[0], table[1:]) for table in result.get("tables", [])]
    show(result, as_json, Grid(["Ratio", "Measured"], rows), *tables, str(result["method"]))
