import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armtrim import InputError, load_robot
from armtrim.robot.profile_file import MAX_PROFILE_BYTES
from support import TWO_LINK_PROFILE, edit, write_two_link

RATE = "rate_hz: 500"
MERGES = ", ".join(f"&a{k + 1} {{<<: [*a{k}, *a{k}]}}" for k in range(60))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate_hz", "rate_Hz", ":3: unknown key 'rate_Hz'; did you mean 'rate_hz'"),
        ("torque", "torqe", ":6: unknown key 'limits.torqe'; did you mean 'torque'"),
        (RATE, "500: 1", ":3: unknown key '500'; valid: "),
        ("urdf: robot.urdf", "", ": key 'urdf' is missing"),
        (", ki: [5200, 3600]", "", ":8: key 'gains.ki' is missing"),
        (RATE, f"{RATE}\nrate_hz: 100", ":4: key 'rate_hz' appears twice"),
        ("kd:", "kp:", ":8: key 'kp' appears twice"),
        ("[1300, 900]", "[1300]", ":8: 'gains.kp' has 1 values for 2 joints"),
        ("[150, 150]", "[1, 1, 1]", ":6: 'limits.torque' has 3 values for 2 joints"),
        ("[150, 150]", "150", ":6: 'limits.torque' should be a list"),
        ("[150, 150]", "[150,\n  -1]", ":7: 'limits.torque' should be greater than 0"),
        ("[150, 150]", "[150, .inf]", ":6: 'limits.torque' should be a finite number"),
        ("[150, 150]", "[150, yes]", ":6: 'limits.torque' should be a number"),
        ("scale: 1.0", "scale: [1, 0]", ":5: 'effort.scale' must not be zero"),
        ("scale: 1.0", "scale: [1, x]", r":5: 'effort.scale' should be a .*\(found 'x'\)"),
        ("500", "500 Hz", r":3: 'rate_hz' should be a .*\(found '500 Hz'\)"),
        ("/forward_", "/for ward_", ":4: 'command.topic' is not a valid ROS topic name"),
        (RATE, "gravity: [0, -9.81]", ":3: 'gravity' has too few values"),
        (RATE, "gravity: [0, 0, 0, 1]", ":3: 'gravity' has too many values"),
        (RATE, "format: 2", ":3: has format 2; this release reads format 1"),
        (RATE, "home: [0, 90]", ":3: 'home' is outside the limits of elbow"),
        ("elbow]", "elbwo]", ":2: joint 'elbwo' is not in robot.urdf; did you mean 'elbow'"),
        ("elbow]", "shoulder]", ":2: joint 'shoulder' appears twice"),
        ("joints: [shoulder, elbow]", "", ":6: 'limits.torque' needs 'joints'"),
        ("robot.urdf", "absent.urdf", ":1: 'urdf' names .*absent.urdf, which does not exist"),
        ("robot.urdf", "~robot.urdf", ":1: 'urdf' names .*which does not exist"),
        ("robot.urdf", "x" * 300, ":1: 'urdf' names .*which does not exist"),
        (RATE, f"\t{RATE}", r":3: is not valid YAML: '\\t' cannot stand here"),
        ("500", "!!bool x", ": is not valid YAML"),
        ("500", "!!python/name:os.getcwd", ":3: is not valid YAML"),
        ("500", "[" * 99 + "]" * 99, ":3: is nested more than 40 deep"),
        ("500", "&a [*a]", ":3: has more than the limit of 100000 values"),
        ("500", f"[&a0 {{k: 1}}, {MERGES}]", ":3: has more than the limit of 100000 values"),
        ("500", "8:20", r":3: 'rate_hz' should be a .*\(found '8:20'\)"),
        (RATE, "coupling: {elbow: {shoulder: 1, shoulder: 2}}", ":3: key 'shoulder' appears twice"),
        (RATE, "---", ": should hold one YAML document; it has 2"),
        (TWO_LINK_PROFILE, "", ": is not a profile"),
        (RATE, "#" * MAX_PROFILE_BYTES, ": is larger than the limit of 1 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_profile_is_refused_with_its_line_and_cause(profile, old, new, message):
    edit(profile, old, new)
    with pytest.raises(InputError, match=f"^{re.escape(str(profile))}{message}"):
        load_robot(profile)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "  # réglé\n", "cp1252"),
        ("\n", "\r\n", "utf-16"),
        (": ", ":\N{NO-BREAK SPACE}", "utf-8"),
        ("1300", "1.3e3", "utf-8"),
        ("[150,", "[0150,", "utf-8"),
        ("[150, 150]", "[&big 150, *big]", "utf-8"),
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(profile, arm, old, new, encoding):
    profile.write_bytes(TWO_LINK_PROFILE.replace(old, new).encode(encoding))
    assert load_robot(profile).profile == arm.profile


VALUES = ["", "~", "0", ".nan", "yes", "[]", "{}", "[[1]]", "{1: 2}", "*a", "&a x", "2024-13-45"]
KEYS = ["<<", "locked", "home", "gravity", "xacro_args", "joints", "gains", '"\\0"']


@settings(max_examples=100)
@given(choice=st.data())
def test_a_mutated_profile_loads_or_is_refused(tmp_path_factory, choice):
    pieces = re.split(r"([\w./]+)", TWO_LINK_PROFILE)
    words = st.sampled_from(range(1, len(pieces), 2))
    for place in choice.draw(st.lists(words, min_size=1, max_size=2)):
        pieces[place] = choice.draw(st.sampled_from(VALUES + KEYS) | st.text(max_size=4))
    path = write_two_link(tmp_path_factory.getbasetemp())
    path.write_bytes("".join(pieces).encode())
    with contextlib.suppress(InputError):
        robot = load_robot(path)
        assert len(robot.limits.torque) == len(robot.joints)
