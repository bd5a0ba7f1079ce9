"""Replays of logs in which something went wrong, and of logs that come in pieces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim.logs.read import write_log
from armtrim.replay.compare import Comparison, failures, stored_pieces
from armtrim.replay.run import Replay, load_replay_inputs, open_replay_inputs, replay
from armtrim.testing import assert_replays
from bag_support import JOINTS, STATE, joint_state, states, write_mcap

TIME = 100 + np.arange(600) / 500
TARGET = 0.5 + 0.2 * np.sin(2 * TIME[:, None] + [0, 1])
SPEED = 0.4 * np.cos(2 * TIME[:, None] + [0, 1])
LATE = (TIME >= 101)[:, None]


def run(profile, path):
    return replay(*load_replay_inputs(profile, None, path))


def fault_bag(folder, time=TIME, position=TARGET, velocity=SPEED, target=TARGET):
    messages = states("/joint_states", time, position, velocity=velocity)
    messages += states("/armtrim/reference", time, target)
    write_mcap(folder / "bag" / "bag.mcap", messages)
    (folder / "bag" / "fault.txt").write_text("what the guard said\n")
    return folder / "bag"


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        ({"position": np.where(LATE, np.nan, TARGET)}, "position of shoulder is missing"),
        ({"velocity": np.where(LATE, np.nan, SPEED)}, "velocity of shoulder is missing"),
        ({"velocity": np.where(LATE, -57 * SPEED, SPEED)}, "disagrees with its positions"),
        ({"position": np.where(LATE, 90.0, TARGET)}, "jumped by"),
        ({"position": np.where(np.arange(600)[:, None] == 500, 0.0, TARGET)}, "jumped by"),
        ({"time": TIME + 0.5 * LATE[:, 0]}, "no state came for"),
    ],
)
def test_a_fault_bag_replays_its_fault(profile, tmp_path, spoilt, cause):
    bag = fault_bag(tmp_path, **spoilt)
    result = run(profile, bag)
    (fault,) = result.faults
    assert cause in fault
    assert float(fault.split()[0]) == pytest.approx(1.5 if "time" in spoilt else 1.0, abs=0.02)
    assert len(result.stamps) == 600
    result.write(tmp_path / "stored.csv")
    with pytest.warns(UserWarning, match=f"{cause}|what the guard said") as cautions:
        assert_replays(profile, bag, tmp_path / "stored.csv")
    assert len(cautions) == 2


def test_a_following_error_replays_though_the_recorded_reference_stops_short_of_it(
    profile, tmp_path
):
    position = np.full((600, 2), 0.5)
    target = position + 0.4 * (TIME[:, None] - 100)
    target[target > 0.5 + 0.2999] = 0.5
    result = run(profile, fault_bag(tmp_path, position=position, velocity=0 * SPEED, target=target))
    assert "off its reference" in result.faults[0]
    assert result.faults[0].startswith("0.75")


def test_a_state_that_is_repeated_with_its_stamp_replays_as_that(profile, tmp_path):
    messages = [
        (now, "/joint_states", STATE, joint_state(min(now, 100.9), [0.5, 0.5], [0.0, 0.0]))
        for now in TIME
    ]
    bag = fault_bag(tmp_path)
    write_mcap(bag / "bag.mcap", messages)
    (fault,) = run(profile, bag).faults
    assert "stamp has stopped advancing" in fault


def test_a_fault_that_the_replay_does_not_meet_is_named(profile, tmp_path):
    (caution,) = run(profile, fault_bag(tmp_path)).cautions
    assert caution.endswith("the bag's own fault: what the guard said")


def test_a_replay_that_holds_from_the_start_does_not_pass(profile, tmp_path):
    position = TARGET.copy()
    position[50] = np.nan
    log = tmp_path / "log.csv"
    write_log(log, JOINTS, TIME, {"position": position, "target": TARGET}, simulated=False)
    result = run(profile, log)
    assert result.faults[0].startswith("0.100 s in")
    result.write(tmp_path / "stored.csv")
    with (
        pytest.raises(AssertionError, match="holds in 92% of the rows"),
        pytest.warns(UserWarning, match="holds"),
    ):
        assert_replays(profile, log, tmp_path / "stored.csv")


def test_a_replay_in_pieces_gives_the_commands_of_a_whole_one(profile, tmp_path, monkeypatch):
    time = np.arange(2400) / 100
    time[1500:] += 2
    target = 0.4 * np.sin(time[:, None] + [0, 1])
    log = tmp_path / "log.csv"
    write_log(log, JOINTS, time, {"position": target - 1e-3, "target": target}, simulated=False)
    whole = run(profile, log)
    whole.write(tmp_path / "stored.csv")
    monkeypatch.setattr("armtrim.logs.query.PIECE_VALUES", 2000)
    monkeypatch.setattr("armtrim.logs.csv._BLOCK_LINES", 130)
    robot, version, pieces = open_replay_inputs(profile, None, log)
    runs = list(Replay(robot, version).runs(pieces))
    assert len(runs) > 3
    assert runs[-1].faults == []
    commands = np.concatenate([each.signals["command"] for each in runs])
    assert_allclose(commands, whole.signals["command"], atol=1e-4)

    runs[2].signals["command"][5, 1] += 1.0
    comparison = Comparison(stored_pieces(tmp_path / "stored.csv"))
    for each in runs:
        comparison.add(each)
    (failure,) = failures(comparison.checks())
    assert failure.startswith("elbow.command: 1 of 2400 rows")
    assert f"on line {len(runs[0].stamps) + len(runs[1].stamps) + 7}:" in failure
