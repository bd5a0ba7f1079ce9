from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from armtrim_ros.tools.status import StatusTable


def status(name, level=DiagnosticStatus.OK):
    return DiagnosticStatus(name=name, level=level, values=[KeyValue(key="mode", value="idle")])


def levels(board, now_s, in_graph=()):
    return {row.node: row.level for row in board.rows(now_s, in_graph)}


def heard(board, now_s):
    return {node: level for node, level in levels(board, now_s).items() if level != "waiting"}


def test_a_node_that_is_found_late_is_never_called_silent():
    board = StatusTable("")
    for now_s in range(8):
        board.hear([status("/armtrim_controller")], now_s)
        assert levels(board, now_s)["/armtrim_policy"] == "waiting"
    board.hear([status("/armtrim_policy")], 8)
    assert levels(board, 8)["/armtrim_policy"] == "ok"


def test_a_node_is_silent_once_it_stops_reporting_and_recovers_when_it_resumes():
    board = StatusTable("")
    board.hear([status("/armtrim_policy"), status("/armtrim_controller"), status("camera")], 1)
    assert heard(board, 2) == {"/armtrim_controller": "ok", "/armtrim_policy": "ok"}
    board.hear([status("/armtrim_controller", DiagnosticStatus.ERROR)], 9)
    found = levels(board, 10)
    assert (found["/armtrim_controller"], found["/armtrim_policy"]) == ("error", "silent")
    board.hear([status("/armtrim_policy", DiagnosticStatus.WARN)], 11)
    assert levels(board, 11)["/armtrim_policy"] == "warning"


def test_nodes_that_died_or_froze_before_we_looked_are_silent_too():
    board = StatusTable("")
    board.hear([status("/left/armtrim_controller")], 9)
    in_graph = ["/right/armtrim_sim", "/armtrim_client", "/rviz"]
    levels(board, 10, in_graph)
    found = levels(board, 21, in_graph)
    assert found["/left/armtrim_dynamics"] == found["/right/armtrim_sim"] == "silent"
    assert not {"/left/armtrim_sim", "/armtrim_client", "/rviz"} & found.keys()


def test_a_namespace_hides_the_other_arm():
    board = StatusTable("left/")
    board.hear([status(f"{ns}/armtrim_policy") for ns in ("", "/left", "/left2", "/left/a")], 0)
    assert list(heard(board, 1)) == ["/left/armtrim_policy"]
