"""One module for each `armtrim bench NAME`. Its `measure()` returns `ratios`, `method` and any
details. A module whose name starts with an underscore is a helper."""

import pkgutil

NAMES = [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]
