"""The schema of repeated moves, in `version.json` and on their own, and its conversions."""

from typing import Literal

from pydantic import Field, ValidationError

from armtrim.documents import first_problem, parse_versioned
from armtrim.errors import ArmtrimError, error_at
from armtrim.model.records import Number, PackedArray, StrictRecord
from armtrim.model.repeats import MAX_MOVES, MAX_ROWS, RepeatedMove, Repeats


class _Move(StrictRecord):
    """The fields of `RepeatedMove`."""

    number: int = Field(ge=0)
    payload_kg: tuple[Number, Number]
    position: PackedArray
    correction: PackedArray
    feedforward: PackedArray | None = None

    def move(self, count: int) -> RepeatedMove:
        """Return the move of `count` joints, or raise `ValueError` if it is not one."""
        shape = self.position.shape
        tables = [self.correction, self.feedforward or self.correction]
        if shape[1:] != [count] or shape[0] < 2 or any(table.shape != shape for table in tables):
            cause = f"should have tables of equal length, with two rows or more of {count} joints"
            raise ValueError(f"repeated move {self.number} {cause}")
        return RepeatedMove(
            number=self.number,
            position=self.position.array().astype(float),
            correction=self.correction.array().astype(float),
            feedforward=self.feedforward.array().astype(float) if self.feedforward else None,
            payload_kg=self.payload_kg,
        )


class RepeatsRecord(StrictRecord):
    """The fields of `Repeats`."""

    command_mode: str = Field(max_length=64)
    moves: list[_Move] = Field(max_length=MAX_MOVES)

    def repeats(self, count: int) -> Repeats:
        """Return the moves of `count` joints, or raise `ValueError` if they are not that."""
        moves = tuple(move.move(count) for move in self.moves)
        if sum(len(move.position) for move in moves) > MAX_ROWS:
            raise ValueError(f"the repeated moves have more than the limit of {MAX_ROWS} rows")
        return Repeats(self.command_mode, moves)


class _Message(RepeatsRecord):
    """Repeated moves that travel without their version."""

    format: Literal[1] = 1


def repeats_fields(repeats: Repeats) -> dict[str, object]:
    """Return the fields of a `RepeatsRecord`, ready for validation."""
    moves = [
        {
            "number": move.number,
            "payload_kg": move.payload_kg,
            "position": PackedArray.of(move.position),
            "correction": PackedArray.of(move.correction),
            "feedforward": None if move.feedforward is None else PackedArray.of(move.feedforward),
        }
        for move in repeats.moves
    ]
    return {"command_mode": repeats.command_mode, "moves": moves}


def encode_repeats(repeats: Repeats) -> bytes:
    """Return repeated moves as JSON."""
    try:
        message = _Message.model_validate(repeats_fields(repeats))
    except ValidationError as error:
        raise ArmtrimError(f"the repeated moves cannot be sent: {first_problem(error)}") from None
    return message.model_dump_json(exclude_none=True).encode()


def decode_repeats(content: bytes, joint_count: int, source: object) -> Repeats:
    """Invert `encode_repeats`, or raise an `InputError` that names `source`."""
    message = parse_versioned(_Message, content, source)
    try:
        return message.repeats(joint_count)
    except ValueError as error:
        raise error_at(source, None, str(error)) from None
