"""The benchmarks, with one module for each `armtrim bench NAME`.

Each module has a function `measure()`, which returns a dictionary that can be written as JSON. Its
`ratios` are the headline numbers, its `method` says how they were measured, and any other keys hold
the details. Any `tables` are printed too, each with its heading as its first row. A benchmark
imports an optional library only once it, or the command, has checked that it is installed.
"""

import pkgutil

_MODULES = [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]
NAMES = sorted([*_MODULES, "learn"])  # the other packages only support benchmarks
