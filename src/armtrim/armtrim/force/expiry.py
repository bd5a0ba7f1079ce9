"""Notices that the sender of a force task's targets has fallen silent."""


class TargetAges:
    """Counts the time since the target force, and since a target of either kind, last came.

    Only a force keeps a force alive, because the poses may have another sender. A force also keeps
    the last pose alive, so that one pose can be sent while the force is repeated.

    Args:
        timeout_s: The age at which a target expires, or None if targets never do.
    """

    def __init__(self, timeout_s: float | None) -> None:
        self.timeout_s = timeout_s
        self._since_force_s = 0.0
        self._since_any_s = 0.0

    @property
    def force_expired(self) -> bool:
        """Whether the last target force is too old."""
        return self.timeout_s is not None and self._since_force_s > self.timeout_s

    @property
    def pose_expired(self) -> bool:
        """Whether the last target of either kind is too old."""
        return self.timeout_s is not None and self._since_any_s > self.timeout_s

    def renew_force(self) -> None:
        """Note that a target force has come."""
        self._since_force_s = 0.0
        self._since_any_s = 0.0

    def renew_pose(self) -> None:
        """Note that a target pose has come."""
        self._since_any_s = 0.0

    def advance(self, elapsed_s: float) -> None:
        """Let the targets age by one cycle."""
        self._since_force_s += elapsed_s
        self._since_any_s += elapsed_s
