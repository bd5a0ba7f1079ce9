"""armtrim bench"""

import pkgutil
from importlib import import_module

from armtrim._errors import InputError, suggestion
from armtrim_cli import _benchmarks
from armtrim_cli._console import Grid, show


def run_bench(name: str, as_json: bool) -> None:
    names = [module.name for module in pkgutil.iter_modules(_benchmarks.__path__)]
    names = [known for known in names if not known.startswith("_")]
    if name not in names:
        raise InputError(f"unknown benchmark '{name}'; {suggestion(name, names)}")
    result = import_module(f"{_benchmarks.__name__}.{name}").measure()
    rows = [[ratio, f"{value:.3g}"] for ratio, value in result["ratios"].items()]
    show(result, as_json, Grid(["Ratio", "Measured"], rows), str(result["method"]))
