"""armtrim bench"""

from importlib import import_module

from armtrim._errors import InputError, suggestion
from armtrim_cli import _benchmarks
from armtrim_cli._console import Grid, show


def run_bench(name: str, as_json: bool) -> None:
    if name not in _benchmarks.NAMES:
        raise InputError(f"unknown benchmark '{name}'; {suggestion(name, _benchmarks.NAMES)}")
    result = import_module(f"{_benchmarks.__name__}.{name}").measure()
    rows = [[ratio, f"{value:.3g}"] for ratio, value in result["ratios"].items()]
    show(result, as_json, Grid(["Ratio", "Measured"], rows), str(result["method"]))
