"""Where a mass hangs on a spring, and how it swings there. Needs the `dynamics` extra."""

import torch

from armtrim_dynamics import hessian, newton

MASS_KG, STIFFNESS_N_M, LENGTH_M = 2.0, 200.0, 0.5


def energy(place: torch.Tensor) -> torch.Tensor:
    """`place` is x and z, from the spring's fixed end."""
    stretch = torch.linalg.norm(place) - LENGTH_M
    return STIFFNESS_N_M * stretch**2 / 2 + MASS_KG * 9.81 * place[1]


rest = newton(energy, torch.tensor([0.3, -0.3], dtype=torch.float64)).x
swing, bounce = (torch.linalg.eigvalsh(hessian(energy, rest)) / MASS_KG).sqrt()
print(f"It hangs {-rest[1]:.4f} m down, swings at {swing:.3f} rad/s, bounces at {bounce:.3f} rad/s")
