import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armtrim import InputError, load_robot
from armtrim.robot.urdf import MAX_LINKS, MAX_URDF_BYTES
from support import TWO_LINK_URDF, edit

LIMIT = '<limit lower="-3" upper="3" effort="150" velocity="3"/>'


@pytest.fixture
def urdf(profile):
    return profile.with_name("robot.urdf")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</inertial>", "", ":9: is not valid XML"),
        ('<link name="base"/>', "<link/>", ":2: .*<link> has no 'name'"),
        ('<link name="fore">', '<link name="upper">', ":10: link 'upper': is defined twice"),
        ('value="4"', 'value="4,5"', ":6: link 'upper': .*should be a number"),
        ('value="4"', 'value="nan"', ":6: link 'upper': .*should be a number"),
        ('value="4"', 'value="-4"', ":6: link 'upper': the mass is negative"),
        ('ixx="0.01"', 'ixx="-0.01"', ":7: link 'upper': a moment of inertia is negative"),
        ('<mass value="4"/>', "", ":4: link 'upper': <inertial> has no <mass>"),
        ('xyz="0.4 0 0"', 'xyz="0.4 0"', ":26: joint 'elbow': .*should be 3 numbers"),
        ('xyz="0 1 0"', 'xyz="0 0 0"', ":20: joint 'shoulder': the axis is zero"),
        ('"revolute"', '"revolut"', ":17: joint 'shoulder': .*did you mean 'revolute'"),
        ('"revolute"', '"floating"', ":17: joint 'shoulder': type 'floating' is not supported"),
        (LIMIT, "", ":17: joint 'shoulder': <joint> has no <limit>"),
        ('lower="-3"', 'lower="4"', ":21: joint 'shoulder': the lower limit 4 is above"),
        ('child link="fore"', 'child link="for"', ":25: joint 'elbow': .*did you mean 'fore'"),
        ('child link="fore"', 'child link="upper"', ":23: .*link 'upper' has two parents"),
        ('parent link="base"', 'parent link="fore"', ":17: .*is part of a closed loop"),
        ("</robot>", '<link name="stray"/></robot>', ":1: .*found base, stray"),
        (LIMIT, LIMIT + '<mimic joint="elbo"/>', ":17: .*did you mean 'elbow'"),
        (LIMIT, LIMIT + '<mimic joint="shoulder"/>', ":17: .*comes back to 'shoulder'"),
        (TWO_LINK_URDF, "<sdf/>", ":1: is not a URDF"),
        (TWO_LINK_URDF, "", ":1: is not valid XML"),
        (TWO_LINK_URDF, '<robot><link name="a"/></robot>', ": has no joint that moves"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_urdf_is_refused_with_its_line_and_cause(urdf, old, new, message):
    edit(urdf, old, new)
    with pytest.raises(InputError, match=f"^{re.escape(str(urdf))}{message}"):
        load_robot(urdf)


@pytest.mark.parametrize("start", ["\n\n", '\n<?xml version="1.0"?>\n'])
def test_blank_lines_at_the_top_are_accepted_and_counted(urdf, start):
    urdf.write_text(start + TWO_LINK_URDF.replace('value="4"', 'value="-4"'))
    with pytest.raises(InputError, match=":8: link 'upper'"):
        load_robot(urdf)


def test_a_default_namespace_makes_no_difference(urdf):
    edit(urdf, "<robot ", '<robot xmlns="http://www.ros.org" ')
    assert [body.inertia[0] for body in load_robot(urdf).bodies] == [4, 2]


def test_an_oversized_urdf_is_refused(urdf):
    urdf.write_text(TWO_LINK_URDF + " " * MAX_URDF_BYTES)
    with pytest.raises(InputError, match="limit of 16 MB"):
        load_robot(urdf)


def test_too_many_links_are_refused(urdf):
    edit(urdf, "</robot>", "".join(f'<link name="{i}"/>' for i in range(MAX_LINKS)) + "</robot>")
    with pytest.raises(InputError, match=f"the limit is {MAX_LINKS}"):
        load_robot(urdf)


def test_an_entity_does_not_pull_in_another_file(urdf):
    (other := urdf.with_name("other.xml")).write_text('<link name="stray"/>')
    doctype = f'<!DOCTYPE robot [<!ENTITY other SYSTEM "{other}">]>'
    urdf.write_text(doctype + TWO_LINK_URDF.replace("</robot>", "&other;</robot>"))
    assert load_robot(urdf).joints == ("shoulder", "elbow")


def test_a_limit_of_zero_effort_or_speed_means_unknown(urdf):
    edit(urdf, 'effort="150" velocity="3"', 'effort="0" velocity="0"')
    limits = load_robot(urdf).limits
    assert limits.torque.tolist() == [np.inf, 150]
    assert limits.velocity.tolist() == [np.inf, 3]


def test_only_a_continuous_joint_takes_the_short_way_round(urdf):
    edit(urdf, "revolute", "continuous")
    limits = load_robot(urdf).limits
    assert limits.upper.tolist() == [np.inf, 3]
    assert limits.difference(np.full(2, 3.0), np.full(2, -3.0)) == pytest.approx([6 - 2 * np.pi, 6])


VALUES = ["", "0", "-1", "1e999", "0 0 0", "1e200 1 0", "base", "fore", "elbow", "fixed", "<", "&"]


@settings(max_examples=200)
@given(choice=st.data())
def test_a_mutated_urdf_loads_or_is_refused(tmp_path_factory, choice):
    pieces = re.split(r'("[^"]*"|\n)', TWO_LINK_URDF)
    for place in choice.draw(st.lists(st.sampled_from(range(len(pieces))), min_size=1, max_size=3)):
        value = choice.draw(st.sampled_from(VALUES) | st.text(max_size=4))
        pieces[place] = f'"{value}"' if pieces[place].startswith('"') else value
    path = tmp_path_factory.getbasetemp() / "mutated.urdf"
    path.write_bytes("".join(pieces).encode())
    with contextlib.suppress(InputError):
        axes = [body.axis for body in load_robot(path).bodies]
        assert np.linalg.norm(axes, axis=1) == pytest.approx(1)
