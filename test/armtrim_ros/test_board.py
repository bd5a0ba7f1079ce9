from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from armtrim_ros._board import Board


def status(name, level=DiagnosticStatus.OK):
    return DiagnosticStatus(name=name, level=level, values=[KeyValue(key="mode", value="idle")])


def levels(board, now_s, in_graph=()):
    return {row.node: row.level for row in board.rows(now_s, in_graph)}


def test_a_node_is_silent_once_it_stops_reporting_and_recovers_when_it_resumes():
    board = Board("", 0)
    board.hear([status("/armtrim_policy"), status("/armtrim_controller"), status("camera")], 1)
    assert levels(board, 2) == {"/armtrim_controller": "ok", "/armtrim_policy": "ok"}
    board.hear([status("/armtrim_controller", DiagnosticStatus.ERROR)], 9)
    found = levels(board, 10)
    assert (found["/armtrim_controller"], found["/armtrim_policy"]) == ("error", "silent")
    board.hear([status("/armtrim_policy", DiagnosticStatus.WARN)], 11)
    assert levels(board, 11)["/armtrim_policy"] == "warning"


def test_nodes_that_died_or_froze_before_we_looked_are_silent_too():
    board = Board("", 0)
    board.hear([status("/left/armtrim_controller")], 9)
    found = levels(board, 10, ["/right/armtrim_sim", "/armtrim_client", "/rviz"])
    assert found["/left/armtrim_dynamics"] == found["/right/armtrim_sim"] == "silent"
    assert not {"/left/armtrim_sim", "/armtrim_client", "/rviz"} & found.keys()


def test_a_namespace_hides_the_other_arm():
    board = Board("left/", 0)
    board.hear([status(f"{ns}/armtrim_policy") for ns in ("", "/left", "/left2", "/left/a")], 0)
    assert list(levels(board, 1)) == ["/left/armtrim_policy"]
