"""The life of a version on a running arm: candidate, promotion, canary trial and rollback.

The keeper node and `Loop` both use the one `Promotion`, and differ only in its store.
"""

from dataclasses import dataclass

from armtrim.arrays import Array
from armtrim.model.version import Version
from armtrim.registry.canary import CanaryMonitor
from armtrim.registry.memory_store import MemoryStore
from armtrim.registry.running import RunningVersion, Store
from armtrim.registry.store import ModelStore, load_version
from armtrim.registry.validation import VersionValidator
from armtrim.registry.versions_folder import Evidence
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES

# A waiting candidate is replaced only this often: a person may be looking at it, and flash wears.
REPLACE_AFTER_S = 300.0
ALTERNATION_ENDS_S = 2.0  # after its last sign, which gives the trim time to fade back in
LOCK_WAIT_S = 0.5  # A running arm cannot be left unwatched for longer.


@dataclass(frozen=True)
class Swap:
    """A change of the version in force: when it takes effect, and a line for people to read."""

    effective_s: float
    text: str


class Promotion:
    """Puts candidates into force, and rolls them back unless the arm then tracks better.

    The caller gives it every cycle that follows a reference, through `observe`. It stores each
    candidate with `offer`, and calls `promote` on request, or unasked once `ready` allows. Whenever
    a method returns a `Swap`, the caller must run `running.version` from that swap's time on. Every
    `time` is the stamp of the latest joint state.

    Args:
        robot: The arm.
        store: Its active version is in force at first.
        validator: Checks each stored version before it runs. None trusts the store.

    Attributes:
        running: The version in force, and the candidate that waits.
        canary: Compares tracking before and after a promotion.
        promotions: How many promotions there have been.
        rollbacks: How many rollbacks there have been.
    """

    def __init__(
        self, robot: Robot, store: Store, validator: VersionValidator | None = None
    ) -> None:
        self.running = RunningVersion(store, validator)
        self.canary = CanaryMonitor(robot)
        self.promotions = 0
        self.rollbacks = 0
        self._proven = True  # False until a promoted version has shown how it tracks
        self._offered_s: float | None = None
        self._offered_number: int | None = None
        self._alternated_s: float | None = None

    def observe(
        self, time: float, target: Array, target_velocity: Array, position: Array
    ) -> Swap | None:
        """Take one cycle's tracking, and roll back if a version has failed its trial."""
        if self._is_alternating(time):
            return None
        reason = self.canary.observe(time, target, target_velocity, position)
        if reason:
            return self.rollback(time, reason, to_proven=True)
        if self.canary.has_baseline:
            self._proven = True
        return None

    def observe_following_error(self, time: float, reason: str) -> Swap | None:
        """Roll back an unproven version, because the controller stopped on a following error."""
        if self._proven:
            return None
        return self.rollback(time, reason, to_proven=True)

    def observe_alternation(self, time: float) -> None:
        """Note that the trim is being switched on and off, so tracking judges no version."""
        self._alternated_s = time

    def ready(self, time: float) -> bool:
        """Return whether a candidate may be promoted unasked."""
        return self.canary.ready(time) and not self._is_alternating(time)

    def has_recent_candidate(self, time: float) -> bool:
        """Return whether a candidate waits that is too recent to be replaced unasked."""
        if self._offered_s is None or not 0 <= time - self._offered_s < REPLACE_AFTER_S:
            return False
        return self.running.waiting() is not None

    def offer(self, time: float, candidate: Version, evidence: Evidence) -> int:
        """Store a candidate that is to wait for `promote`, and return its number."""
        number = self.running.offer(candidate, evidence)
        self._offered_s = time
        self._offered_number = number
        return number

    def promote(
        self, time: float, reason: str, only: int | None = None, effective_s: float | None = None
    ) -> Swap:
        """Put the waiting version into force, and begin its trial.

        Args:
            time: The present time.
            reason: What the store records.
            only: If given, fail unless this is the version that waits.
            effective_s: When it is to take effect. By default that is as soon as possible.
        """
        policy_before = self.running.version.policy
        self.running.promote(reason, only, proven=self._proven)
        # The estimates and the repeats' corrections in a trainer's candidate are running already.
        keeps_policy = self.running.version.policy.content == policy_before.content
        is_running_already = keeps_policy and self.running.number == self._offered_number
        if effective_s is None:
            effective_s = _earliest_swap(time)
        self.canary.promoted(effective_s, must_gain=not is_running_already)
        self._proven = False
        self.promotions += 1
        text = f"promoted {self.running.number}, made at {self.running.made_at} ({reason})"
        if not self.canary.has_full_comparison:
            text += "; with no earlier tracking to compare, only a fault will roll it back"
        return Swap(effective_s, text)

    def rollback(self, time: float, reason: str, to_proven: bool = False) -> Swap:
        """Return to the version that ran before or, with `to_proven`, to the last proven one."""
        self.running.rollback(reason, to_proven)
        effective_s = _earliest_swap(time)
        self.canary.rolled_back(effective_s)
        self._proven = True
        self.rollbacks += 1
        return Swap(effective_s, f"rolled back to {self.running.number} ({reason})")

    def _is_alternating(self, time: float) -> bool:
        if self._alternated_s is None:
            return False
        return abs(time - self._alternated_s) < ALTERNATION_ENDS_S


def open_store(robot: Robot, model: str | None, simulated: bool, replay: bool) -> Store:
    """Return the store in which a run keeps its versions: the model folder, if it may be written.

    Nothing is saved without a folder, into a shipped model, or in a replay. Nor does a simulation
    write to the model of a real arm.
    """
    version = load_version(robot, model)
    if not model or replay or (simulated and version.arm != "simulated"):
        return MemoryStore(version)
    store = ModelStore.for_reading(model)
    if store.is_shipped():
        return MemoryStore(version)
    store.lock_wait_s = LOCK_WAIT_S
    return store


def _earliest_swap(time: float) -> float:
    """Return the earliest time by which every node can have loaded another version."""
    return ESTIMATES.effective(time + ESTIMATES.period_s)
