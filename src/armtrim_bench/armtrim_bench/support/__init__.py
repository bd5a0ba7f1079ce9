"""The inputs of the benchmarks, and the independent checks of their results."""
