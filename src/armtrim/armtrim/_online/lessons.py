"""Remembered blocks, as the trainer uses them: explained by a model, and without the suspect."""

from collections.abc import Iterable
from typing import NamedTuple

from armtrim._arrays import Array
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._online.blocks import Block
from armtrim._online.explain import Explainer, Explanation
from armtrim._online.kalman import Evidence
from armtrim._online.torque_terms import torque_evidence
from armtrim._online.tracker import MAX_MISFIT


class Lesson(NamedTuple):
    explanation: Explanation
    evidence: Evidence

    @property
    def block(self) -> Block:
        return self.explanation.block

    def is_clean(self, residual: Array) -> bool:
        """Not if a sensor is stuck, or the model misses by much more than it usually does."""
        explained = self.evidence.size <= MAX_MISFIT * residual
        return bool((explained & ~self.block.dead).all())


def lessons_from(
    explainer: Explainer, blocks: Iterable[Block], physics: Physics, policy: Policy
) -> list[Lesson]:
    """One for each block that has a torque."""
    lessons = []
    for block in blocks:
        if explanation := explainer.explain(block, physics):
            left = physics.actuators.to_motors(explanation.left_by(policy))
            lessons.append(Lesson(explanation, torque_evidence(explainer, explanation, left)))
    return lessons


def pooled(lessons: list[Lesson]) -> Evidence:
    return Evidence.joined([lesson.evidence for lesson in lessons])
