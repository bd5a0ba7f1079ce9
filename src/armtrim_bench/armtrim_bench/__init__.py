"""The benchmarks: one module for each `armtrim bench NAME`.

Each has a `measure()` that returns `ratios`, `method` and any details.
"""

import pkgutil

NAMES = [found.name for found in pkgutil.iter_modules(__path__) if not found.ispkg]
