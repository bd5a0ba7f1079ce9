"""Find where a mass hangs on a spring, and how it swings there. Needs the `dynamics` extra."""

import torch

from armtrim_dynamics import hessian, newton

MASS_KG = 2.0
STIFFNESS_N_M = 200.0
LENGTH_M = 0.5


def energy(position: torch.Tensor) -> torch.Tensor:
    """Return the potential energy of the mass at (x, z), measured from the spring's fixed end."""
    extension = torch.linalg.norm(position) - LENGTH_M
    return STIFFNESS_N_M * extension**2 / 2 + MASS_KG * 9.81 * position[1]


rest = newton(energy, torch.tensor([0.3, -0.3], dtype=torch.float64)).x
# The Hessian's eigenvalues are the stiffnesses of the two modes.
stiffnesses = torch.linalg.eigvalsh(hessian(energy, rest))
swing, bounce = (stiffnesses / MASS_KG).sqrt()
print(f"It hangs {-rest[1]:.4f} m down, swings at {swing:.3f} rad/s, bounces at {bounce:.3f} rad/s")
