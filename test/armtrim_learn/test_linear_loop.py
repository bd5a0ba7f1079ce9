import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from armtrim_learn.feedback.linear_loop import LinearLoop, tap_weights


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def test_a_delay_falls_between_two_cycles():
    expected = np.array([[1, 0], [0, 0.75], [0, 0.25]])
    assert tap_weights(tensor([0, 0.0025]), 0.002).numpy() == pytest.approx(expected)


@pytest.mark.parametrize("ki", [0.0, 5000.0])
def test_the_delay_margin_is_the_phase_margin_over_the_crossover(ki):
    inertia, kp, kd, delay_s, period_s = 3.0, 1300.0, 108.0, 0.007, 0.001

    def open_loop(frequency):
        s = 1j * frequency
        gain = kp + kd * (1 - np.exp(-s * period_s)) / period_s + ki / s
        return gain * np.exp(-s * (delay_s + period_s / 2)) / (inertia * s**2)

    crossover = brentq(lambda frequency: abs(open_loop(frequency)) - 1, 5, 500)
    expected_s = np.angle(-open_loop(crossover)) / crossover
    loop = LinearLoop(tensor([[[inertia]]]), tensor([delay_s]), period_s)
    gains = tensor([[kp], [kd], [ki]])
    assert loop.delay_margin_s(gains) == pytest.approx(expected_s, abs=2e-4)
    assert loop.ringing_s(gains, expected_s - 5e-4) > 10 * loop.ringing_s(gains, 0.0)
