"""The learning function of iterative learning control: from an error to the command it lacked.

It is the inverse of the closed loop. With e the smoothed error and M the links' inertia along the
move, and with a prime for a rate, an arm that takes

    torque lacked    M e'' + rotor e'' + viscous e', a delay ahead, + kd e' + kp e + ki integral(e)
    velocity lacked  e', a delay ahead, + kp e
    position lacked  m + lag m' + (lag^2 / 2) e'', a delay ahead, where m = e + compliance M e''
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from armtrim.arrays import Array, resample
from armtrim.distillation.repeat_runs import Run
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import ROTOR, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import COMPLIANCE, LAG, SECOND_ORDER_LAG, Servos
from armtrim.model.version import commanded
from armtrim.robot.robot import Robot

SMOOTHING_S = 0.006  # half power at 22 Hz
SERVO_SMOOTHING = 0.15  # as a fraction of the servo's lag
SERVO_DELAY = 0.3  # this fraction of the lag is taken to be a pure delay
LIKE_THE_SOFTEST = 0.7  # no joint is taken to deflect less than this much of the softest
LEAST_SMOOTHING_CYCLES = 2.0  # slow servos have coarse encoders
LEAST_LAG_S = 0.02
INTEGRAL_MEMORY_S = 2.0  # Feedback's own integral carries what is slower.
_STEP_S = 0.004


def missing_command(robot: Robot, physics: Physics, run: Run) -> Array:
    """Return what the feedforward lacked at each row of a run, (rows, n), in the command's unit."""
    time = run.time[0] + np.arange(0.0, run.time[-1] - run.time[0], _STEP_S)
    if robot.drive.interface == "position":
        return _missing_offset(robot, physics, run, time)

    gains = robot.drive.gains
    error = _smoothed(resample(time, run.time, run.error), SMOOTHING_S)
    rate = _rate(error)
    if robot.drive.interface == "velocity":
        plant = rate
        feedback = np.array(gains.kp) * error
    else:
        terms = commanded(physics, robot).actuators.coefficients
        acceleration = _rate(rate)
        plant = _link_torque(robot, physics, resample(time, run.time, run.position), acceleration)
        plant += terms[:, ROTOR] * acceleration + terms[:, VISCOUS] * rate
        feedback = np.array(gains.kp) * error + np.array(gains.kd) * rate
        feedback += np.array(gains.ki) * _leaky_integral(error)
    delay_s = np.maximum(physics.actuators.delay_s, 0.0) + robot.drive.period_s / 2
    ahead = run.row_time[:, None] + delay_s
    return resample(ahead, time, plant) + resample(run.row_time, time, feedback)


def _missing_offset(robot: Robot, physics: Physics, run: Run, time: Array) -> Array:
    servos = physics.servos or Servos.nominal(robot)
    # An integral hides a servo's lag in steady motion, and then only the second order shows it.
    hidden_lag_s = np.sqrt(np.maximum(servos.coefficients[:, SECOND_ORDER_LAG], 0.0) / 2)
    resting_lag_s = np.maximum(np.maximum(servos.coefficients[:, LAG], hidden_lag_s), LEAST_LAG_S)
    # A servo that ramps its goal answers more slowly at speed, so less detail is asked of it.
    ramp_lag_s = 2 * (servos.lag_s(run.velocity).max(axis=0) - servos.coefficients[:, LAG])
    least_smoothing_s = max(SMOOTHING_S, LEAST_SMOOTHING_CYCLES * robot.drive.period_s)
    smoothing_s = np.maximum(SERVO_SMOOTHING * (resting_lag_s + ramp_lag_s), least_smoothing_s)
    error = _smoothed(resample(time, run.time, run.error), smoothing_s)
    path = resample(time, run.time, run.position)
    acceleration = _rate(_rate(error))
    load = _link_torque(robot, physics, path, acceleration)
    # A joint that gravity does not load hides its compliance, so the softest joint sets a floor.
    scale = torque_scale(robot)
    at_limit_rad = np.maximum(servos.coefficients[:, COMPLIANCE], 0.0) * scale
    compliance = np.maximum(at_limit_rad, LIKE_THE_SOFTEST * at_limit_rad.max()) / scale
    motor_error = error + compliance * load

    delay_s = SERVO_DELAY * resting_lag_s
    lag_s = resting_lag_s - delay_s
    lead = motor_error + lag_s * _rate(motor_error) + lag_s**2 / 2 * acceleration
    return resample(run.row_time[:, None] + delay_s, time, lead)


def _link_torque(robot: Robot, physics: Physics, path: Array, acceleration: Array) -> Array:
    """Return the links' inertia matrix at each pose times the acceleration there, (T, n)."""
    body = RigidBody(robot, physics.loaded(robot))
    return body.torque(path, np.zeros_like(path), acceleration) - body.gravity(path)


def _smoothed(signal: Array, sigma_s: Array | float) -> Array:
    widths = np.broadcast_to(sigma_s, signal.shape[1]) / _STEP_S
    columns = zip(signal.T, widths, strict=True)
    return np.column_stack([gaussian_filter1d(x, width, mode="nearest") for x, width in columns])


def _rate(signal: Array) -> Array:
    return np.gradient(signal, _STEP_S, axis=0)


def _leaky_integral(signal: Array) -> Array:
    from scipy.signal import lfilter  # It is slow to import, and only learning needs it.

    return lfilter([_STEP_S], [1, -np.exp(-_STEP_S / INTEGRAL_MEMORY_S)], signal, axis=0)
