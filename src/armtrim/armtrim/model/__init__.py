"""The model of an arm, which the dynamics and policy nodes evaluate."""
