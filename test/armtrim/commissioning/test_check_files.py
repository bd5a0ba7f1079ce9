import re
from dataclasses import replace

import pytest

from armtrim import load_robot
from armtrim.commissioning.check_files import check_files, check_urdf
from armtrim.model.version import nominal_version
from support import ROOT, edit

GUARDED = "on_fault: hold, stock_controller: arm_controller, stock_interface: effort"


def problems(robot):
    findings = [f for f in check_files(robot, nominal_version(robot)) if f.level != "ok"]
    assert all(finding.fix for finding in findings)
    return "\n".join(f"{f.level}: {f.message} | {f.fix}" for f in findings)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("urdf", "", "", "^$"),
        ("urdf", 'value="2"', 'value="0"', "^error: link 'fore' has no <inertial>"),
        ("urdf", 'value="2"', 'value="2000"', "^error: link 'fore'.*not grams"),
        ("urdf", 'lower="-3" upper="3"', 'lower="0" upper="0"', "^error: no range.*: shoulder"),
        ("urdf", 'xyz="0.4 0 0"', 'xyz="400 0 0"', "^error: .*not millimetres"),
        ("urdf", 'iyy="0.02"', 'iyy="20"', "^warning: link 'fore'.*too much for 2 kg"),
        ("urdf", 'iyy="0.02"', 'iyy="0.05"', "^warning: link 'fore'.*no real body"),
        ("yaml", "150, 150", "15, 150", "^error: shoulder needs up to 18.6 N m"),
        ("yaml", ", allow_effort: true", "", "^error: .*allow_effort"),
        ("yaml", "kind: effort", "kind: velocity", "^error: .*allow_velocity"),
        ("yaml", "adds_gravity: false", "adds_gravity: true", "^warning: .*feeds all of that"),
        ("yaml", "false}", "true, robot_adds_coulomb: 0, robot_adds_viscous: 0}", "^$"),
        (
            "yaml",
            "rate_hz",
            "simulator: kinova\nrate_hz",
            "^error: Kinova.*ignores effort commands",
        ),
        ("yaml", GUARDED, "on_fault: hold", "^warning: .*keeps the last effort on"),
        ("yaml", "hold", "hold, state_timeout_s: 0.003", "^warning: .*under three periods"),
    ],
)
def test_a_mistake_in_a_file_is_named(profile, file, old, new, expected):
    edit(profile, "on_fault: hold", GUARDED)
    edit(profile.with_suffix(f".{file}"), old, new)
    assert re.search(expected, problems(load_robot(profile)))


@pytest.mark.parametrize("urdf", sorted(ROOT.glob("urdf/*.urdf")), ids=lambda path: path.stem)
def test_grams_are_caught_on_every_size_of_arm_even_without_true_limits(urdf, tmp_path):
    text = re.sub(r'(<mass value="[^"]+)', r"\1e3", urdf.read_text())
    (tmp_path / "grams.urdf").write_text(re.sub(r'effort="[^"]+"', 'effort="1e9"', text))
    assert re.search("^error: .*not grams", problems(load_robot(tmp_path / "grams.urdf")))


def test_no_makers_urdf_raises_a_false_alarm(data):
    files = [*data.glob("descriptions/**/*.urdf"), *data.glob("arms/*/*.urdf")]
    assert len(files) > 10
    assert {f.level for file in files for f in check_urdf(load_robot(file))} == {"ok"}


def test_a_simulated_arms_model_is_pointed_out(arm):
    findings = check_files(arm, replace(nominal_version(arm), arm="simulated"))
    assert (findings[-1].level, findings[-1].subject) == ("warning", "model")
