"""An arm as its URDF and its profile describe it."""
