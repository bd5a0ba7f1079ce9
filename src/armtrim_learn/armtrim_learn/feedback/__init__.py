"""Models of the feedback loop on an identified arm, which are differentiable in its gains."""
