"""Shapes from a URDF or a scene, the spheres that approximate them, and distance fields."""
