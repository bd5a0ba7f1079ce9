"""The baselines, scorers and inputs that the benchmarks share."""
