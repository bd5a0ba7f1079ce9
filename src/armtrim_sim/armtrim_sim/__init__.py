"""The simulated arm, in MuJoCo. Nothing here is public API."""
