"""The keeper node, which connects `Promotion` to the trainer, the arm and the operator."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.control.faults import FaultCode
from armtrim.control.repeats import replaces_feedforward
from armtrim.control.supervisor import Mode
from armtrim.errors import ArmtrimError, InputError
from armtrim.model.version import encode
from armtrim.registry.bundle import Manifest, ModelBundle
from armtrim.registry.memory_store import MemoryStore
from armtrim.registry.promotion import Promotion, Swap, open_store
from armtrim.timing import MODELS, TOLERANCE_S, Cadence
from armtrim_ros import topics
from armtrim_ros.cdr import State, StateReader, stamp_of
from armtrim_ros.conversions import seconds
from armtrim_ros.nodes.base import OK, STATUS_PERIOD_S, WARN, ArmNode
from armtrim_ros.nodes.heartbeat import read_heartbeat
from armtrim_ros.nodes.model_topic import read_bundle, validator_for, write_bundle
from armtrim_ros.nodes.repeat_topics import listen_to_corrections
from armtrim_ros.sync import ExactTimeSynchronizer, LockstepBarrier


class Cycle(NamedTuple):
    """One control cycle. It has a target only if the controller was following a reference."""

    time: float
    state: State
    target: State | None


class KeeperNode(ArmNode):
    """Stores the trainer's candidates, and tells the other nodes which version is in force.

    It runs on the arm's computer, beside the model folder.

    Attributes:
        time: The stamp of the latest cycle that it has read.
    """

    def __init__(self) -> None:
        super().__init__("keeper")
        self.time = 0.0
        store = open_store(
            self.robot, self.value("model"), self.value("simulated"), self.value("replay")
        )
        self._saves = not isinstance(store, MemoryStore)
        self._validator = validator_for(self, store.read(store.index().active))
        self._promotion = Promotion(self.robot, store, self._validator)
        self._running = self._promotion.running

        cadence = Cadence(MODELS.period_s, 0.0)
        self._barrier = LockstepBarrier(cadence, self.lockstep, self._on_cycle)
        self._synchronizer = ExactTimeSynchronizer(self._on_state_and_target)
        self._state_reader = StateReader(self.robot.joints)
        self._target_reader = StateReader(self.robot.joints)
        self._watching_arm = False
        self._was_free_of_faults = False
        self._scheduled_rounds: deque[ModelBundle] = deque()  # only in lockstep
        self._last_round_s = 0.0
        self._last_outcome = (OK, "")

        self._models = self.publisher(topics.MODEL)
        self._publish_version(0.0)
        self.listen(topics.CANDIDATE, self._on_round, raw=True)
        self.create_service(Trigger, "armtrim/promote", self._on_promote)
        self.create_service(Trigger, "armtrim/rollback", self._on_rollback)
        self.every(STATUS_PERIOD_S, self._update_status)
        if self.lockstep:
            self._watch_arm()
        self._update_status()

    def missing_node(self) -> str | None:
        """Return the name of a node that must take a new version and is not running.

        The physics reaches the arm through the estimator, and the policy through the policy node.
        A lockstep run waits for both, so there neither counts as missing.
        """
        if self.lockstep:
            return None
        subscriptions = self.get_subscriptions_info_by_topic(self._models.topic_name)
        names = {subscription.node_name for subscription in subscriptions}
        for node in ("estimator", "policy"):
            if f"armtrim_{node}" not in names:
                return node
        return None

    def _watch_arm(self) -> None:
        """Reading every cycle has its cost, so it begins only once there may be a promotion."""
        if self._watching_arm:
            return
        self._watching_arm = True
        self.listen(topics.states(self.robot), self._on_state, raw=True)
        self.listen(topics.REFERENCE, self._on_target, raw=True)
        self.listen(topics.HEARTBEAT, self._on_heartbeat)
        self.listen(topics.AUTHORITY, self._on_authority)
        listen_to_corrections(self, self._on_repeat_window)

    def _on_state(self, content: bytes) -> None:
        found = self._state_reader.read_serialised(content, None)
        if found is not None:
            time, state = found
            self._synchronizer.state(time, state)

    def _on_target(self, content: bytes) -> None:
        try:
            found = self._target_reader.read_serialised(content, Mode.FOLLOWING.value)
        except InputError:  # The controller is idle or holding.
            found = None
        target = None if found is None else found[1]
        whole, nano = stamp_of(content)
        self._synchronizer.answer(whole + nano / 1_000_000_000, target)

    def _on_state_and_target(self, time: float, state: State, target: State | None) -> None:
        self._barrier.submit(time, Cycle(time, state, target))

    def _on_cycle(self, cycle: Cycle) -> None:
        self.time, state, target = cycle
        if target is not None:
            self._announce_automatic_rollback(
                self._promotion.observe(self.time, target.position, target.velocity, state.position)
            )
        self._decide_due_rounds()

    def _on_heartbeat(self, message: JointState) -> None:
        fault = read_heartbeat(self.joints, message).fault
        is_new = self._was_free_of_faults
        self._was_free_of_faults = fault is None
        # A following error is the one fault that a model can cause.
        if is_new and fault is not None and fault.code is FaultCode.FOLLOWING_ERROR:
            swap = self._promotion.observe_following_error(self.time, fault.text)
            self._announce_automatic_rollback(swap)

    def _on_authority(self, message: JointState) -> None:
        self._promotion.observe_alternation(seconds(message.header.stamp))

    def _on_repeat_window(self, time: Array, rows: Array) -> None:
        self._promotion.canary.note_repeat(float(time[0]), replaces_feedforward(rows))

    def _on_round(self, content: bytes) -> None:
        bundle = read_bundle(content)
        self._watch_arm()
        if self.lockstep and bundle.manifest.effective_s:
            # The round is decided at its own time, so that runs repeat.
            self._scheduled_rounds.append(bundle)
            self._barrier.reported(bundle.manifest.effective_s - MODELS.lag_s)
            self._decide_due_rounds()
        else:
            self._decide(bundle, effective_s=None)

    def _decide_due_rounds(self) -> None:
        due_s = self.time + MODELS.lag_s + TOLERANCE_S
        while self._scheduled_rounds and self._scheduled_rounds[0].manifest.effective_s <= due_s:
            bundle = self._scheduled_rounds.popleft()
            effective_s = bundle.manifest.effective_s
            number_before = self._running.number
            self._decide(bundle, effective_s)
            if self._running.number == number_before:
                # In lockstep the other nodes wait for an answer to each round.
                self._publish_version(effective_s)
            self._last_round_s = effective_s
            self._update_status(at_once=True)

    def _decide(self, bundle: ModelBundle, effective_s: float | None) -> None:
        if not bundle.files:
            return
        try:
            self._tell(OK, self._take_candidate(bundle, effective_s))
        except ArmtrimError as error:
            self._tell(WARN, str(error))

    def _take_candidate(self, bundle: ModelBundle, effective_s: float | None) -> str:
        """Store a candidate, promote it if that is automatic, and return what was done."""
        manifest = bundle.manifest
        mode = self.value("mode")
        if manifest.mode != mode:
            raise ArmtrimError(f"the trainer should be started as the arm was: with mode:={mode}")
        automatic = self.value("promotion") == "automatic" and self._promotion.ready(self.time)
        requested = manifest.effective_s == 0  # The round came from armtrim/train.
        if not (automatic or requested) and self._promotion.has_recent_candidate(self.time):
            return ""
        simulated = self.value("simulated")
        candidate = self._validator.admit_candidate(bundle, self._running.version, simulated)
        number = self._promotion.offer(self.time, candidate, manifest.evidence)
        if automatic:
            return self._promote(f"automatic: {manifest.reason}", number, effective_s)
        return f"stored candidate {number}: {manifest.reason}"

    def _on_promote(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        return self._answer(lambda: self._promote("armtrim/promote"))

    def _on_rollback(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        return self._answer(
            lambda: self._announce_rollback(self._promotion.rollback(self.time, "armtrim/rollback"))
        )

    def _answer(self, action: Callable[[], str]) -> Trigger.Response:
        try:
            text = action()
        except ArmtrimError as error:
            # The status stays as it is, since the caller is told and nothing is wrong with the arm.
            self.get_logger().info(str(error))
            return Trigger.Response(success=False, message=str(error))
        self._tell(OK, text)
        return Trigger.Response(success=True, message=text)

    def _promote(
        self, reason: str, only: int | None = None, effective_s: float | None = None
    ) -> str:
        missing = self.missing_node()
        if missing:
            raise ArmtrimError(f"nothing is promoted while the {missing} node is not running")
        swap = self._promotion.promote(self.time, reason, only, effective_s)
        self._publish_version(swap.effective_s)
        return swap.text

    def _announce_rollback(self, swap: Swap) -> str:
        self._publish_version(swap.effective_s)
        missing = self.missing_node()
        if missing:
            return f"{swap.text}, but the {missing} node is not running: start the nodes again"
        return swap.text

    def _announce_automatic_rollback(self, swap: Swap | None) -> None:
        if swap is not None:
            self._tell(WARN, self._announce_rollback(swap))

    def _publish_version(self, effective_s: float) -> None:
        files = encode(self._running.version)
        manifest = Manifest(effective_s=effective_s, rollbacks=self._promotion.rollbacks)
        self._models.publish(write_bundle(manifest, files))

    def _tell(self, level: bytes, text: str) -> None:
        """Log an outcome and show it in the status, unless it is the same as the last."""
        if text and (level, text) != self._last_outcome:
            self.get_logger().info(text)
            self._last_outcome = (level, text)
            self._update_status(at_once=True)

    def _update_status(self, at_once: bool = False) -> None:
        """Bring the store up to date, and report what runs and what waits."""
        difference = self._running.sync()
        waiting = None if difference else self._running.waiting()
        if waiting or difference:
            self._watch_arm()
        number = self._running.number
        level, outcome = self._last_outcome
        parts = [f"version {number}" if self._saves else f"version {number} (not saved)"]
        if difference:
            level = WARN
            parts.append(difference)
        if waiting:
            parts.append(f"candidate {waiting} waits for armtrim/promote")
        if outcome:
            parts.append(outcome)
        values: dict[str, object] = {
            "version": number,
            "candidate": waiting or "",
            "swaps": self._promotion.promotions,
            "rollbacks": self._promotion.rollbacks,
        }
        if self.lockstep:
            values["effective_s"] = self._last_round_s
        self.report(level, "; ".join(parts), values, at_once)
