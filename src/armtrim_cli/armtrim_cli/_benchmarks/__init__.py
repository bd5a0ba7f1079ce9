"""One module for each `armtrim bench NAME`. Its `measure()` returns `ratios`, `method` and any
details. A module whose name starts with an underscore is a helper."""
