"""armtrim bench"""

from importlib import import_module

import armtrim_bench
from armtrim.errors import InputError, require_extra, suggestion
from armtrim_cli.console import Grid, show

# What a benchmark loads as it is imported.
_EXTRAS = {
    "elastic": ("elastic", "torch"),
    "springs": ("learn", "torch"),
    **dict.fromkeys(("body", "ik", "map", "plan"), ("motion", "numba")),
}


def run_bench(name: str, as_json: bool) -> None:
    if name not in armtrim_bench.NAMES:
        raise InputError(f"unknown benchmark '{name}'; {suggestion(name, armtrim_bench.NAMES)}")
    if name in _EXTRAS:
        require_extra(*_EXTRAS[name])
    result = import_module(f"{armtrim_bench.__name__}.{name}").measure()
    rows = [[ratio, f"{value:.3g}"] for ratio, value in result["ratios"].items()]
    show(result, as_json, Grid(["Ratio", "Measured"], rows), str(result["method"]))
