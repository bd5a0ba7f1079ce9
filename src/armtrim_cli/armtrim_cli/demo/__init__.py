"""What the demo does, and what its bag shows."""
