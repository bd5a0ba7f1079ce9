"""Weigh a payload from noisy torques, by the gradient of a batch. Needs the `dynamics` extra."""

import torch

from armtrim import load_robot
from armtrim_dynamics import Dynamics

torch.manual_seed(0)
dynamics = Dynamics(load_robot("ur5e"))
q, v, a = torch.randn(3, 1024, 6, dtype=torch.float64)


def torque(payload_kg: torch.Tensor) -> torch.Tensor:
    """Return the joint torques of every state, with this payload at the wrist."""
    loaded = dynamics.with_payload("wrist_3_joint", payload_kg, centre=(0, 0, 0.1))
    return dynamics.inverse(q, v, a, loaded)


measured = torque(torch.tensor(2.0)) + 0.5 * torch.randn_like(q)
payload_kg = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
for _ in range(30):
    loss = (torque(payload_kg) - measured).square().mean()
    (gradient,) = torch.autograd.grad(loss, payload_kg)
    payload_kg = payload_kg - 0.05 * gradient
print(f"Payload: {payload_kg:.3f} kg")
