"""Shapes, from a URDF or a scene, and the spheres that stand in for them."""
