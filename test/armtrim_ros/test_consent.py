"""Only a graph that sends commands needs the opt-in to its command mode."""

import pytest

from armtrim import InputError
from armtrim_ros.graph import Settings, processes
from support import edit


def test_velocity_commands_need_consent_only_in_live_mode(profile):
    edit(profile, "kind: effort", "kind: velocity")
    assert processes(Settings(str(profile), mode="shadow"))
    assert processes(Settings(str(profile), replay=True, bag=str(profile)))
    with pytest.raises(InputError, match="allow_velocity: true"):
        processes(Settings(str(profile), mode="live"))
