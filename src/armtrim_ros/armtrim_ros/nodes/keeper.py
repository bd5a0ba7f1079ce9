"""Keeps the model folder on the arm's side: stores candidates, promotes, and rolls back."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.control.controller import Mode
from armtrim.errors import ArmtrimError, InputError
from armtrim.registry.bundle import Manifest, ModelBundle
from armtrim.registry.canary import CanaryMonitor
from armtrim.registry.promotion import Promotion
from armtrim.registry.store import ModelStore, load_version
from armtrim.timing import ESTIMATES, MODELS, TOLERANCE_S, Cadence
from armtrim_ros import topics
from armtrim_ros.cdr import State, StateReader, seconds, stamp_of
from armtrim_ros.nodes.base import OK, STATUS_PERIOD_S, WARN, ArmNode
from armtrim_ros.nodes.heartbeat import read_heartbeat
from armtrim_ros.nodes.model_topic import read_bundle, write_bundle
from armtrim_ros.sync import ExactTimeSynchronizer, LockstepBarrier

# MERGED: Gives the keeper each cycle's state and target, and the controller's tracking faults.

_STRAYED = "off its reference"  # the one fault that a model can cause
_ALTERNATION_ENDS_S = 2.0  # after its last message, for the trim to fade back in
Cycle = tuple[float, State, State | None]  # no target unless the controller is following


class TrackingFeed:
    """Reading every cycle has its cost, so nothing is read until `start`."""

    def __init__(
        self, node: ArmNode, take: Callable[[Cycle], None], strayed: Callable[[str], None]
    ) -> None:
        self._node, self._strayed, self._started = node, strayed, False
        self._pairs = ExactTimeSynchronizer(lambda time, state, target: take((time, state, target)))
        self._states, self._targets = (StateReader(node.robot.joints) for _ in range(2))
        self._fault: str | None = None
        self._alternated_s = -math.inf

    def start(self) -> None:
        if not self._started:
            self._started, node = True, self._node
            node.listen(topics.states(node.robot), self._on_state, raw=True)
            node.listen(topics.REFERENCE, self._on_target, raw=True)
            node.listen(topics.HEARTBEAT, self._on_heartbeat)
            node.listen(topics.AUTHORITY, self._on_authority)

    def alternating(self, time: float) -> bool:
        """If so, tracking says nothing about the version."""
        return abs(time - self._alternated_s) < _ALTERNATION_ENDS_S

    def _on_state(self, content: bytes) -> None:
        if found := self._states.read_serialised(content, None):
            self._pairs.state(*found)

    def _on_target(self, content: bytes) -> None:
        try:
            found = self._targets.read_serialised(content, Mode.FOLLOWING.value)
        except InputError:  # idle or holding
            found = None
        whole, nano = stamp_of(content)
        self._pairs.answer(whole + nano / 1_000_000_000, found and found[1])

    def _on_heartbeat(self, message: JointState) -> None:
        before, self._fault = self._fault, read_heartbeat(self._node.joints, message).fault
        if before == "" and _STRAYED in self._fault:
            self._strayed(self._fault)

    def _on_authority(self, message: JointState) -> None:
        self._alternated_s = seconds(message.header.stamp)


# A waiting candidate is replaced only this often: a person may be looking at it, and flash wears.
REPLACE_AFTER_S = 300.0
_NO_BASELINE = "; with no earlier tracking to compare, only a fault will roll it back"


class KeeperNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("keeper")
        self._scratch: TemporaryDirectory | None = None
        live = self.value("mode") == "live"
        self._keeper = Promotion(self.robot, self._folder(), self.value("simulated"), live)
        self._probation = CanaryMonitor(self.robot)
        self._gate = LockstepBarrier(Cadence(MODELS.period_s, 0.0), self.lockstep, self._observe)
        self._watch = TrackingFeed(self, lambda c: self._gate.submit(c[0], c), self._on_stray)
        self._rounds: deque[ModelBundle] = deque()
        self._time, self._stored_at, self._round_s = 0.0, -math.inf, 0.0
        self._counts = {"swaps": 0, "rollbacks": 0}
        self._unproven = False  # a promoted version has yet to show how it tracks
        self._compared = False  # with how the version before it tracked
        self._latest = (OK, "")
        self._models = self.publisher(topics.MODEL)
        self._announce(0.0)
        self.listen(topics.CANDIDATE, self._on_round, raw=True)
        for name, act in (("promote", self._promote), ("rollback", self._roll_back)):
            self.create_service(Trigger, f"armtrim/{name}", partial(self._on_request, name, act))
        self.every(STATUS_PERIOD_S, self._show)
        if self.lockstep:
            self._watch.start()
        self._show()

    def destroy_node(self) -> None:
        if self._scratch:
            self._scratch.cleanup()
        super().destroy_node()

    def _folder(self) -> ModelStore:
        """A scratch folder where there is none to write. A simulation leaves a real arm's alone."""
        model, version = self.value("model"), load_version(self.robot, self.value("model"))
        foreign = self.value("replay") or (self.value("simulated") and version.arm != "simulated")
        if model and not (foreign or (folder := ModelStore.for_reading(model)).is_shipped()):
            return folder
        self._scratch = TemporaryDirectory(prefix="armtrim_model_")
        (folder := ModelStore(self._scratch.name)).add(version)
        return folder

    def _observe(self, cycle: Cycle) -> None:
        self._time, state, target = cycle
        if target and not self._watch.alternating(self._time):
            seen = (target.position, target.velocity, state.position)
            if reason := self._probation.observe(self._time, *seen):
                self._attempt(partial(self._roll_back, unasked=True), reason, WARN)
            elif self._unproven:
                self._unproven = not self._probation.ready(math.inf)
        self._decide_due()

    def _on_stray(self, fault: str) -> None:
        if self._unproven:
            self._attempt(partial(self._roll_back, unasked=True), fault, WARN)

    def _decide_due(self) -> None:
        due_s = self._time + MODELS.lag_s + TOLERANCE_S
        while self._rounds and self._rounds[0].note.effective_s <= due_s:
            self._decide(self._rounds.popleft())

    def _on_round(self, content: bytes) -> None:
        parcel = read_bundle(content)
        self._watch.start()
        if self.lockstep and parcel.note.effective_s:  # decided at its own time, so runs repeat
            self._rounds.append(parcel)
            self._gate.reported(parcel.note.effective_s - MODELS.lag_s)
            self._decide_due()
        else:
            self._decide(parcel)

    def _decide(self, parcel: ModelBundle) -> None:
        scheduled = self.lockstep and parcel.note.effective_s
        effective_s, before = parcel.note.effective_s if scheduled else None, self._keeper.number
        if parcel.files:
            self._attempt(partial(self._consider, parcel, effective_s), parcel.note.reason)
        if effective_s:
            self._round_s = effective_s
            if self._keeper.number == before:  # the others wait for an answer to each round
                self._announce(effective_s)
            self._show(at_once=True)

    def _consider(self, parcel: ModelBundle, effective_s: float | None, reason: str) -> str:
        if parcel.note.mode != (mode := self.value("mode")):
            raise ArmtrimError(f"the trainer should be started as the arm was: with mode:={mode}")
        ready = self._probation.ready(self._time) and not self._watch.alternating(self._time)
        unasked = ready and self.value("promotion") == "automatic"
        fresh = 0 <= self._time - self._stored_at < REPLACE_AFTER_S and self._keeper.waiting()
        if fresh and parcel.note.effective_s and not unasked:
            return ""
        number, self._stored_at = self._keeper.offer(parcel), self._time
        if unasked:
            return self._promote(f"automatic: {reason}", number, effective_s)
        return f"stored candidate {number}: {reason}"

    def _promote(
        self, reason: str, only: int | None = None, effective_s: float | None = None
    ) -> str:
        if absent := self._absent():
            raise ArmtrimError(f"nothing is promoted while {absent}")
        compared = self._probation.ready(math.inf) or (self._unproven and self._compared)
        self._keeper.promote(reason, only, proven=not self._unproven)
        self._unproven, self._compared = True, compared
        self._announce(effective_s := effective_s or self._soon)
        self._probation.swapped(effective_s)
        self._counts["swaps"] += 1
        text = f"promoted {self._keeper.number}, made at {self._keeper.made_at} ({reason})"
        return text + _NO_BASELINE * (not compared)

    def _roll_back(self, reason: str, unasked: bool = False) -> str:
        self._keeper.rollback(reason, to_proven=unasked)
        self._announce(self._soon)
        self._probation.rolled_back(self._soon)
        self._unproven = False
        self._counts["rollbacks"] += 1
        text, absent = f"rolled back to {self._keeper.number} ({reason})", self._absent()
        return text + f", but {absent}: start the nodes again" * bool(absent)

    def _absent(self) -> str:
        """A version's two halves reach the arm through two nodes. Lockstep waits for both."""
        listeners = self.get_subscriptions_info_by_topic(self._models.topic_name)
        names = {listener.node_name for listener in listeners}
        lost = [node for node in ("estimator", "policy") if f"armtrim_{node}" not in names]
        return f"the {lost[0]} node is not running" if lost and not self.lockstep else ""

    @property
    def _soon(self) -> float:
        return ESTIMATES.effective(self._time + ESTIMATES.period_s)

    def _announce(self, effective_s: float) -> None:
        self._models.publish(write_bundle(Manifest(effective_s=effective_s), self._keeper.files))

    def _attempt(self, act: Callable[[str], str], reason: str, level: bytes = OK) -> bool:
        try:
            done, text = True, act(reason)
        except ArmtrimError as error:
            done, text, level = False, str(error), WARN
            if self._scratch:  # its path would mean nothing to the caller
                text = text.replace(self._scratch.name, "this run's unsaved copy of the model")
        if text and (level, text) != self._latest:
            self.get_logger().info(text)
            self._latest = (level, text)
            self._show(at_once=True)
        return done

    def _on_request(
        self, name: str, act: Callable[[str], str], _: Trigger.Request, __: Trigger.Response
    ) -> Trigger.Response:
        before, done = self._latest, self._attempt(act, f"armtrim/{name}")
        answer = Trigger.Response(success=done, message=self._latest[1])
        if not done:  # the caller has been told, and nothing is wrong with the arm
            self._latest = before
        return answer

    def _show(self, at_once: bool = False) -> None:
        news, (level, latest) = self._keeper.news(), self._latest
        waiting = None if news else self._keeper.waiting()
        if waiting or news:
            self._watch.start()
        parts = [
            f"version {self._keeper.number}" + " (not saved)" * bool(self._scratch),
            f"candidate {waiting} waits for armtrim/promote" if waiting else news,
            latest,
        ]
        values: dict[str, object] = {"version": self._keeper.number, "candidate": waiting or ""}
        values.update(self._counts, **{"effective_s": self._round_s} if self.lockstep else {})
        self.report(WARN if news else level, "; ".join(filter(None, parts)), values, at_once)
