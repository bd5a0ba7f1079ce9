"""Keeps the model folder on the arm's side: stores candidates, promotes, and rolls back."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from std_srvs.srv import Trigger

from armtrim._control.timing import ESTIMATES, MODELS, TOLERANCE_S, Cadence
from armtrim._errors import ArmtrimError
from armtrim._keeping.keeper import Keeper
from armtrim._keeping.parcel import Note, Parcel
from armtrim._model.store import ModelFolder, load_version
from armtrim._online.probation import Probation
from armtrim_ros import _topics as topics
from armtrim_ros._lessons import read_parcel, write_parcel
from armtrim_ros._lockstep import Gate
from armtrim_ros._nodes.base import OK, STATUS_PERIOD_S, WARN, ArmNode
from armtrim_ros._tracking_watch import Cycle, TrackingWatch

# A waiting candidate is replaced only this often: a person may be looking at it, and flash wears.
REPLACE_AFTER_S = 300.0
_NO_BASELINE = "; with no earlier tracking to compare, only a fault will roll it back"


class KeeperNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("keeper")
        self._scratch: TemporaryDirectory | None = None
        live = self.value("mode") == "live"
        self._keeper = Keeper(self.robot, self._folder(), self.value("simulated"), live)
        self._probation = Probation(self.robot)
        self._gate = Gate(Cadence(MODELS.period_s, 0.0), self.lockstep, self._observe)
        self._watch = TrackingWatch(self, lambda c: self._gate.submit(c[0], c), self._on_stray)
        self._rounds: deque[Parcel] = deque()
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

    def _folder(self) -> ModelFolder:
        """A scratch folder where there is none to write. A simulation leaves a real arm's alone."""
        model, version = self.value("model"), load_version(self.robot, self.value("model"))
        foreign = self.value("replay") or (self.value("simulated") and version.arm != "simulated")
        if model and not (foreign or (folder := ModelFolder.for_reading(model)).is_shipped()):
            return folder
        self._scratch = TemporaryDirectory(prefix="armtrim_model_")
        (folder := ModelFolder(self._scratch.name)).add(version)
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
        parcel = read_parcel(content)
        self._watch.start()
        if self.lockstep and parcel.note.effective_s:  # decided at its own time, so runs repeat
            self._rounds.append(parcel)
            self._gate.reported(parcel.note.effective_s - MODELS.lag_s)
            self._decide_due()
        else:
            self._decide(parcel)

    def _decide(self, parcel: Parcel) -> None:
        scheduled = self.lockstep and parcel.note.effective_s
        effective_s, before = parcel.note.effective_s if scheduled else None, self._keeper.number
        if parcel.files:
            self._attempt(partial(self._consider, parcel, effective_s), parcel.note.reason)
        if effective_s:
            self._round_s = effective_s
            if self._keeper.number == before:  # the others wait for an answer to each round
                self._announce(effective_s)
            self._show(at_once=True)

    def _consider(self, parcel: Parcel, effective_s: float | None, reason: str) -> str:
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
        self._models.publish(write_parcel(Note(effective_s=effective_s), self._keeper.files))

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
