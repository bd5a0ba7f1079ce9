"""Measures how much each learner cuts the tracking error, with one module for each part."""

from importlib import import_module

from armtrim.errors import InputError, suggestion

PARTS = ("real", "policy", "online", "repeats")


def measure(part: str | None = None) -> dict:
    """Run every part, or only `part`. Each one's details are under its name.

    Raises:
        InputError: If there is no such part.
    """
    if part is not None and part not in PARTS:
        raise InputError(f"unknown part '{part}'; {suggestion(part, PARTS)}")
    names = PARTS if part is None else (part,)
    result: dict = {"ratios": {}, "tables": []}
    methods = []
    for name in names:
        details = import_module(f"{__name__}.{name}").measure()
        result["ratios"].update(details.pop("ratios"))
        result["tables"] += details.pop("tables", [])
        methods.append(details.pop("method"))
        result[name] = details
    result["method"] = "\n\n".join(methods)
    return result
