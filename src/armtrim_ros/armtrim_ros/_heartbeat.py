"""What the controller and the guard tell each other, as a DiagnosticStatus.

`name` is the sender's state: the controller's `Mode` or EXITED, or the guard's `GuardState`.
`message` is the controller's fault, if it has one.
"""

from enum import Enum

EXITED = "exited"  # on request, but with nothing to hand the arm back to
GUARD_PATIENCE = 2.5  # in state timeouts: a late guard harms less than a late controller


class GuardState(str, Enum):
    WATCHING = "watching"
    HOLDING = "holding"
    HANDED_BACK = "handed back"
