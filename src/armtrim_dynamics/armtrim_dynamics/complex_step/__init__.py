"""Runs a real PyTorch program, and its real backward pass, at x + i h v for many v at once.

With a step h this small, h^2 vanishes beside every real part. So all the perturbations share one
real part, which is the program's own tensor, and only the imaginary parts are extra. Autograd never
sees a complex type, so it conjugates nothing, and every comparison reads the real part alone.
"""
