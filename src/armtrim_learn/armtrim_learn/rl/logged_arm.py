"""The arm as its logs show it: a fitted twin, and the basis layer that suits each of the two.

No twin is exact, and a policy that cancels the twin's own errors would add them to the arm's. So
the basis layer is fitted twice, once to the logs and once to the twin's runs along the same
references. DDPG trains on top of the twin's layer, and its network is then put on top of the arm's.
It learns only what such a layer cannot express, and no error of the twin that such a layer can.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from armtrim.arrays import Array
from armtrim.distillation.basis_fit import fit_basis, learning_actor
from armtrim.distillation.stretches import stretches_of
from armtrim.distillation.tracking_data import TrackingData
from armtrim.errors import ArmtrimError
from armtrim.logs.log import Log
from armtrim.model.onnx_graph import Actor, zero_actor
from armtrim.model.policy import Purpose, learned_bound
from armtrim.model.version import Version, commanded
from armtrim.robot.robot import Robot
from armtrim_learn.rl.environment import Environment
from armtrim_learn.rl.logs import LoggedTracking, logged_tracking, unbroken_runs
from armtrim_learn.rl.references import ReferenceBuffer
from armtrim_learn.twin.fit import fit_twin

CALIBRATION_TWINS = 32
CALIBRATION_S = 12.0


@dataclass(frozen=True, eq=False)
class LoggedArm:
    """All that is fitted to the logs before DDPG starts.

    Attributes:
        tracking: The logs' clean motion.
        version: The active version, with the twin that was fitted to the logs.
        for_arm: An actor with no network, and the basis layer that tracks best on the logs.
        for_twin: The same, for the twin's runs.
    """

    tracking: LoggedTracking
    version: Version
    for_arm: Actor
    for_twin: Actor

    def correction(self, references: ReferenceBuffer) -> Array:
        """Return what to add to a feedforward for the twin to err as the arm does, (cycles, n)."""
        return references.residual_of(self.for_twin) - references.residual_of(self.for_arm)


def fit_logged_arm(
    robot: Robot,
    active: Version,
    logs: Sequence[Log],
    seed: int,
    twin_network: bool = True,
    basis: bool = True,
) -> LoggedArm:
    """Fit the twin and both basis layers.

    The last two arguments serve to measure what each part earns. Without `twin_network` the twin
    has no learned part, and without `basis` DDPG is left to learn everything.

    Raises:
        InputError: If the logs do not show how the arm tracks.
    """
    tracking = logged_tracking(robot, active, logs)
    twin = fit_twin(robot, tracking.logs, commanded(active.physics, robot), learn=twin_network)
    version = replace(active, twin=twin)
    present = learning_actor(robot, active)
    start = _without_network(robot, present)
    if not basis:
        silent = replace(start, basis=None)
        return LoggedArm(tracking, version, silent, silent)
    for_arm = fit_basis(start, tracking.fitted)

    # A fit is only right near the feedforward that ran, so the twins run the same one as the arm.
    runs = unbroken_runs(tracking.fitted)
    twins = Environment(robot, version, CALIBRATION_TWINS, seed, motions=runs)
    twins.residual = twins.references.residual_of(present)
    twin_logs, _ = twins.record(CALIBRATION_S, seed)
    stretches = [part for log in twin_logs for part in stretches_of(robot, version, log)]
    if not stretches:
        raise ArmtrimError("the fitted twin cannot follow the logs' references: identify again")
    for_twin = fit_basis(start, TrackingData(robot, stretches, estimated=False))
    return LoggedArm(tracking, version, for_arm, for_twin)


def _without_network(robot: Robot, actor: Actor) -> Actor:
    """Return a feedforward actor that has only the basis layer of another."""
    silent = zero_actor(robot).with_context()
    basis = None if actor.basis is None else actor.basis.for_inputs(len(silent.mean))
    purpose = Purpose.trained(robot, "feedforward")
    return replace(silent, bound=learned_bound(robot), basis=basis, purpose=purpose)
