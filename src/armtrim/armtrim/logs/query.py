"""`Query`, which tells every reader what is wanted of a log."""

from dataclasses import dataclass
from pathlib import Path

from armtrim.logs.decoding import MEASURED
from armtrim.logs.log import SIGNALS

PIECE_VALUES = 6_000_000  # A long log is read in pieces of about this many numbers.


@dataclass(frozen=True)
class Query:
    """What to read from a log. Nothing else is parsed, so nothing else can spoil the recording.

    Attributes:
        joints: The joints to read if the file has them, or None for all that it has.
        signals: The signals to read besides the positions, if the file has them.
        columns: A column map, for a table in another layout.
        topic: The joint states, for a bag that has several.
        target: The topic of the target, for a bag.
        sends_reference: If true, a trajectory controller's output is not taken for the command.
        preferred: The topic to read if a bag has it, in any namespace, and no `topic` is given.
        in_pieces: Whether a long log may come as several recordings, so that memory stays bounded.
        piece_scale: The size of those pieces, as a fraction of the usual one.
    """

    joints: tuple[str, ...] | None = None
    signals: tuple[str, ...] = SIGNALS
    columns: Path | None = None
    topic: str | None = None
    target: str | None = None
    sends_reference: bool = False
    preferred: str | None = None
    in_pieces: bool = False
    piece_scale: float = 1.0

    @property
    def all_signals(self) -> tuple[str, ...]:
        """The position, and the other wanted signals."""
        return tuple(dict.fromkeys(("position", *self.signals)))

    @property
    def measured(self) -> tuple[str, ...]:
        """The wanted signals that a joint state holds."""
        return tuple(name for name in MEASURED if name in self.all_signals)

    @property
    def piece_values(self) -> int | None:
        """How many numbers make a piece, or None if the log is to be read whole."""
        return round(self.piece_scale * PIECE_VALUES) if self.in_pieces else None
