"""One actuator on a test bench: its logs, its simulation and its fit."""
