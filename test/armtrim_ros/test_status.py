from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from armtrim_ros.tools.status import StatusTable


def status(name, level=DiagnosticStatus.OK):
    return DiagnosticStatus(name=name, level=level, values=[KeyValue(key="mode", value="idle")])


def levels(table, now_s, in_graph=()):
    return {row.node: row.level for row in table.rows(now_s, in_graph)}


def heard(table, now_s):
    return {node: level for node, level in levels(table, now_s).items() if level != "waiting"}


def test_a_node_that_is_found_late_is_never_called_silent():
    table = StatusTable("")
    for now_s in range(8):
        table.hear([status("/armtrim_controller")], now_s)
        assert levels(table, now_s)["/armtrim_policy"] == "waiting"
    table.hear([status("/armtrim_policy")], 8)
    assert levels(table, 8)["/armtrim_policy"] == "ok"


def test_a_node_is_silent_once_it_stops_reporting_and_recovers_when_it_resumes():
    table = StatusTable("")
    table.hear([status("/armtrim_policy"), status("/armtrim_controller"), status("camera")], 1)
    assert heard(table, 2) == {"/armtrim_controller": "ok", "/armtrim_policy": "ok"}
    table.hear([status("/armtrim_controller", DiagnosticStatus.ERROR)], 9)
    found = levels(table, 10)
    assert (found["/armtrim_controller"], found["/armtrim_policy"]) == ("error", "silent")
    table.hear([status("/armtrim_policy", DiagnosticStatus.WARN)], 11)
    assert levels(table, 11)["/armtrim_policy"] == "warning"


def test_nodes_that_died_or_froze_before_we_looked_are_silent_too():
    table = StatusTable("")
    table.hear([status("/left/armtrim_controller")], 9)
    in_graph = ["/right/armtrim_sim", "/armtrim_client", "/rviz"]
    levels(table, 10, in_graph)
    found = levels(table, 21, in_graph)
    assert found["/left/armtrim_dynamics"] == found["/right/armtrim_sim"] == "silent"
    assert not {"/left/armtrim_sim", "/armtrim_client", "/rviz"} & found.keys()


def test_a_namespace_hides_the_other_arm():
    table = StatusTable("left/")
    table.hear([status(f"{ns}/armtrim_policy") for ns in ("", "/left", "/left2", "/left/a")], 0)
    assert list(heard(table, 1)) == ["/left/armtrim_policy"]
