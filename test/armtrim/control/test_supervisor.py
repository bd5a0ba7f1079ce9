"""The state machine, against its transitions as they are written out here and in the manual."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from armtrim.control.faults import Fault, FaultCode
from armtrim.control.supervisor import (
    LET_GO_S,
    MAX_BRAKING_S,
    Action,
    ArmStatus,
    Event,
    Mode,
    Release,
    State,
    Supervisor,
)
from support import ROOT

FAULT = Fault(FaultCode.COLLISION, "first")
LATER_FAULT = Fault(FaultCode.STATE_TIMEOUT, "second")
AT_REST = ArmStatus(at_rest=True)
MOVING = ArmStatus(at_rest=False)
UNSEEN = ArmStatus(at_rest=False, states_lost=True)

EXPECTED = """
    IDLE        ENABLE            FOLLOWING
    IDLE        ENABLE_BY_SWITCH  ACQUIRING
    IDLE        TAKE_OVER         STOPPING
    ACQUIRING   ACQUIRED          FOLLOWING
    ACQUIRING   RELEASED          IDLE
    ACQUIRING   SWITCH_FAILED     STRANDED
    ACQUIRING   FAULT             CANCELLING
    ACQUIRING   DISABLE           CANCELLING
    CANCELLING  ACQUIRED          STOPPING
    CANCELLING  RELEASED          IDLE
    CANCELLING  SWITCH_FAILED     STRANDED
    FOLLOWING   START_TASK        COMPLYING
    FOLLOWING   FAULT             FAULTED
    FOLLOWING   DISABLE           STOPPING
    COMPLYING   END_TASK          FOLLOWING
    COMPLYING   FAULT             FAULTED
    COMPLYING   DISABLE           STOPPING
    FAULTED     ENABLE            FOLLOWING
    FAULTED     ENABLE_BY_SWITCH  ACQUIRING
    FAULTED     DISABLE           STOPPING
    FAULTED     RELEASE_DUE       RELEASING
    FAULTED     STAND_DOWN        IDLE
    STOPPING    ENABLE            FOLLOWING
    STOPPING    ENABLE_BY_SWITCH  ACQUIRING
    STOPPING    RELEASE_DUE       RELEASING
    STOPPING    LET_GO_DUE        LETTING_GO
    STOPPING    STAND_DOWN        IDLE
    RELEASING   RELEASED          IDLE
    RELEASING   SWITCH_FAILED     STRANDED
    STRANDED    ENABLE            FOLLOWING
    STRANDED    ENABLE_BY_SWITCH  ACQUIRING
    STRANDED    DISABLE           STOPPING
    STRANDED    LET_GO_DUE        LETTING_GO
    STRANDED    STAND_DOWN        IDLE
    LETTING_GO  EXIT_DUE          EXITED
"""
NEXT = {
    (State[before], Event[event]): State[after]
    for before, event, after in map(str.split, EXPECTED.strip().splitlines())
}
WAYS_IN = {
    State.IDLE: [],
    State.ACQUIRING: [Event.ENABLE_BY_SWITCH],
    State.CANCELLING: [Event.ENABLE_BY_SWITCH, Event.DISABLE],
    State.FOLLOWING: [Event.ENABLE],
    State.COMPLYING: [Event.ENABLE, Event.START_TASK],
    State.FAULTED: [Event.ENABLE, Event.FAULT],
    State.STOPPING: [Event.ENABLE, Event.DISABLE],
    State.RELEASING: [Event.ENABLE, Event.DISABLE, Event.RELEASE_DUE],
    State.STRANDED: [Event.ENABLE_BY_SWITCH, Event.SWITCH_FAILED],
    State.LETTING_GO: [Event.ENABLE, Event.DISABLE, Event.LET_GO_DUE],
    State.EXITED: [Event.ENABLE, Event.DISABLE, Event.LET_GO_DUE, Event.EXIT_DUE],
}


def supervisor_in(state, release=Release.BY_SWITCH, release_after_fault=False):
    supervisor = Supervisor(release, release_after_fault)
    for event in WAYS_IN[state]:
        supervisor.update(event)
    assert supervisor.state is state
    return supervisor


@pytest.mark.parametrize("state", State)
def test_each_event_leads_to_its_state_and_any_other_changes_nothing(state):
    switches = {State.ACQUIRING: Action.ACQUIRE, State.RELEASING: Action.RELEASE}
    for event in Event:
        supervisor = supervisor_in(state)
        action = supervisor.update(event)
        assert supervisor.state is NEXT.get((state, event), state), event
        assert action is switches.get(NEXT.get((state, event))), event


def test_the_manual_draws_every_transition():
    page = (ROOT / "docs" / "architecture.md").read_text()
    drawn = set()
    for before, after, events in re.findall(r"^ *(\w+) --> (\w+): (.*)$", page, re.MULTILINE):
        for event in events.split(", "):
            name = event.upper().replace(" ", "_")
            drawn.add(((State[before.upper()], Event[name]), State[after.upper()]))
    assert drawn == set(NEXT.items())


@given(st.lists(st.sampled_from(Event), max_size=30))
def test_only_enabling_sets_the_arm_in_motion_or_clears_a_fault(events):
    supervisor = Supervisor(Release.BY_SWITCH, release_after_fault=True)
    moving = (Mode.FOLLOWING, Mode.COMPLYING)
    for event in events:
        was_moving, fault = supervisor.mode in moving, supervisor.fault
        supervisor.update(event, FAULT if event is Event.FAULT else None)
        if event not in (Event.ENABLE, Event.ENABLE_BY_SWITCH):
            assert was_moving or supervisor.mode not in moving
            assert fault is None or supervisor.fault is fault
        assert supervisor.fault is None or supervisor.mode not in moving


def test_the_first_fault_latches_and_an_idle_arm_has_none():
    supervisor = supervisor_in(State.IDLE)
    supervisor.update(Event.FAULT, LATER_FAULT)
    assert supervisor.fault is None
    supervisor.update(Event.ENABLE)
    supervisor.update(Event.FAULT, FAULT)
    supervisor.update(Event.FAULT, LATER_FAULT)
    assert supervisor.fault is FAULT


@pytest.mark.parametrize(
    ("state", "release", "after_fault", "arm", "is_released"),
    [
        (State.STOPPING, Release.BY_SWITCH, False, AT_REST, True),
        (State.STOPPING, Release.BY_SWITCH, False, MOVING, False),
        (State.STOPPING, Release.IMPOSSIBLE, False, AT_REST, False),
        (State.FAULTED, Release.BY_SWITCH, False, AT_REST, False),
        (State.FAULTED, Release.BY_SWITCH, True, AT_REST, True),
        (State.FAULTED, Release.BY_SWITCH, False, UNSEEN, True),
        (State.FAULTED, Release.BY_ENDING_THE_STREAM, True, AT_REST, True),
        (State.FAULTED, Release.BY_ENDING_THE_STREAM, True, UNSEEN, False),
        (State.FAULTED, Release.BY_ENDING_THE_STREAM, True, ArmStatus(True, False, False), False),
        (State.STOPPING, Release.BY_ENDING_THE_STREAM, True, ArmStatus(True, False, False), True),
        (State.STRANDED, Release.BY_SWITCH, True, AT_REST, False),
        (State.FOLLOWING, Release.BY_SWITCH, True, AT_REST, False),
    ],
)
def test_when_the_arm_is_released(state, release, after_fault, arm, is_released):
    event = supervisor_in(state, release, after_fault).due_event(arm, now=0.0)
    assert event is (Event.RELEASE_DUE if is_released else None)


def test_an_exit_waits_for_rest_but_not_for_ever():
    supervisor = supervisor_in(State.FOLLOWING)
    supervisor.update(supervisor.request_exit(now=10.0))
    assert supervisor.request_exit(now=11.0) is None
    assert supervisor.due_event(MOVING, 10.0 + MAX_BRAKING_S - 0.01) is None
    assert supervisor.due_event(MOVING, 10.0 + MAX_BRAKING_S + 0.01) is Event.RELEASE_DUE
    supervisor.update(Event.RELEASE_DUE)
    assert not supervisor.may_exit
    supervisor.update(Event.SWITCH_FAILED)
    assert supervisor.due_event(MOVING, 13.0) is Event.LET_GO_DUE


def test_with_nothing_to_release_to_an_exit_finishes_its_stop():
    supervisor = supervisor_in(State.FOLLOWING, Release.IMPOSSIBLE)
    supervisor.update(supervisor.request_exit(now=0.0))
    supervisor.update(supervisor.due_event(AT_REST, 0.5))
    assert supervisor.due_event(AT_REST, 1.0) is None
    late = 1.0 + LET_GO_S + 0.01
    assert supervisor.due_event(ArmStatus(False, braking_open_loop=True), late) is None
    assert not supervisor.may_exit
    supervisor.update(supervisor.due_event(AT_REST, late))
    assert supervisor.may_exit
