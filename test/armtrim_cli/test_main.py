"""What all commands share: their flags, and the checks on their outputs."""

import re
import shutil
import subprocess
import sys
from typing import get_type_hints

import pytest
from typer import BadParameter
from typer.main import get_command
from typer.testing import CliRunner

from armtrim import ArmtrimError, InputError
from armtrim_cli.main import app, load_command
from support import ROOT, armtrim


def commands(group):
    for name in group.commands:
        command = load_command(name)
        if hasattr(command, "commands"):
            yield from ((f"{name} {inner}", each) for inner, each in command.commands.items())
        else:
            yield name, command


PROGRAM = get_command(app)
COMMANDS = dict(commands(PROGRAM))
# None gets as far as reading `in`.
WRITERS = [
    "actuator fit in --out {}.json",
    "actuator simulate in --params in --out {}",
    "adapt --robot robot.yaml in --model m --out {}.html",
    "adapt --robot robot.yaml in --model {}",
    "demo --out {}",
    "elastic finger --out {}",
    "evaluate --robot robot.yaml --out {}.html",
    "excite --robot robot.yaml --out {}.csv",
    "identify --robot robot.yaml in --model {}",
    "init --robot robot.urdf --out {}.yaml",
    "map in --out {}.npz",
    "plan --robot robot.yaml --request in --out {}.csv",
    "predict --robot robot.yaml in --out {}.csv",
    "press --out {}.html",
    "press-train --out {}.onnx",
    "record --out {}",
    "replay --robot robot.yaml in --out {}.csv",
    "report in --out {}.html",
    "retarget in --robot robot.yaml --out {}.csv",
    "simulate --robot robot.yaml --out {}.csv",
    "train --robot robot.yaml --model {}",
    "tune --robot robot.yaml --model m --out {}.yaml",
]


@pytest.fixture
def refusal(profile, monkeypatch):
    """The message for a command line that must be refused, and must change no file."""
    monkeypatch.chdir(folder := profile.parent)
    (folder / "in").write_text("precious")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def run(line):
        before = contents()
        with pytest.raises(InputError) as refused:
            PROGRAM.main(line.split(), standalone_mode=False)
        assert contents() == before
        return str(refused.value)

    return run


def test_the_manual_lists_every_flag_of_every_command():
    page = (
        (ROOT / "docs/reference/cli.md").read_text().partition("## Options")[2].partition("##")[0]
    )
    rows = re.findall(r"^\| \[`([a-z -]+?)(?: [A-Z.]+)?`\]\(.*?\) \|(.*)\|$", page, re.M)
    flags = {
        name: {flag for option in command.params for flag in option.opts if flag[0] == "-"}
        for name, command in COMMANDS.items()
    }
    listed = {name: set(re.findall(r"--[a-z-]+", cell)) for name, cell in rows}
    assert listed == {name: found - {"--json"} for name, found in flags.items()}
    assert [name for name, found in flags.items() if "--json" not in found] == ["run"]


def test_no_option_takes_nan():
    numbers = [
        (name, option.opts[0])
        for name, command in COMMANDS.items()
        for option in command.params
        if get_type_hints(command.callback)[option.name] in (float, float | None)
    ]
    assert ("replay", "--tolerance") in numbers
    for name, flag in numbers:
        with pytest.raises((InputError, BadParameter)) as refused:  # newer Typers see it in a range
            PROGRAM.main([*name.split(), flag, "nan"], standalone_mode=False)
        if isinstance(error := refused.value, BadParameter):
            assert f"Invalid value for '{flag}'" in error.format_message()
        else:
            assert str(error) == f"{flag} should be a finite number, not nan"


@pytest.mark.parametrize("line", WRITERS)
def test_an_output_that_cannot_be_written_is_refused_before_the_work(refusal, line):
    for name in ("in/out", "x" * 300):
        assert re.match(f"{name}.*: cannot be written", refusal(line.format(name)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict --robot robot.yaml in --out in", "is also an input"),
        ("predict --robot robot.yaml log --out link --columns in", "is also an input"),
        ("predict --robot robot.yaml in --model m --out m/model.json", "is also an input"),
        ("history --model m --out m/versions/0004/policy.onnx", "is also an input"),
        ("simulate --robot robot.yaml --actuator elbow=in --out in", "is also an input"),
        ("press --policy in --out in", "is also an input"),
        ("plan --robot robot.yaml --request a.html --out a.csv", "a.html: is also an input"),
        ("actuator simulate b --params b.csv --out .", "is also an input"),
        ("actuator fit --out in log.json", "is no actuator"),  # as in --out logs/*.json
        ("predict --robot robot.yaml in --out robot.urdf", "is no earlier result"),
        ("predict --robot robot.yaml in --out bag_0.mcap", "is no earlier result"),
        ("excite --robot robot.yaml --out new.html", "is the report's name"),
        ("retarget in --robot robot.yaml --out .", "is a folder"),
        ("elastic finger --out in", "is a file"),
    ],
)
def test_a_result_replaces_no_input(refusal, tmp_path, line, cause):
    shutil.copytree(ROOT / "models" / "ur5e", tmp_path / "m")
    (tmp_path / "link").symlink_to("in")
    for name in ("a.html", "b.csv", "bag_0.mcap"):
        (tmp_path / name).touch()
    assert cause in refusal(line)


def test_it_tells_its_release():
    release = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]
    assert armtrim("--version").stdout == f"armtrim {release}\n"


def libraries_loaded_by(statements):
    program = f"import sys\nfrom armtrim_cli import main\n{statements}\nprint(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    return set(printed.splitlines()[-1].split())


def test_the_list_of_commands_loads_no_large_library():
    loaded = libraries_loaded_by("main.app(['--help'], standalone_mode=False)")
    assert "typer" in loaded
    assert not loaded & {"numpy", "pinocchio", "matplotlib", "torch", "rclpy"}


def test_a_commands_options_load_neither_ros_nor_an_extra():
    """So its help works without them, and `prepare_ros` comes before rclpy."""
    loaded = libraries_loaded_by(f"for name in {list(PROGRAM.commands)}: main.load_command(name)")
    assert "armtrim_cli.commands.status" in loaded
    assert not loaded & {"rclpy", "torch", "mujoco", "pyarrow", "openpyxl", "h5py"}


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_the_help_names_values_and_not_python_types(name):
    done = CliRunner().invoke(app, [*name.split(), "--help"], catch_exceptions=False)
    options = done.stdout.partition("Options")[2]
    assert "--help" in options
    assert not re.search(r"<(bool|str|path|int|float)", options)


def test_the_help_lists_an_options_choices():
    assert "feedforward|reactive" in CliRunner().invoke(app, ["train", "--help"]).stdout


def test_a_misspelt_command_is_refused():
    done = CliRunner().invoke(app, ["identfy"])
    assert done.exit_code == 2
    assert "No such command" in done.output


def test_bench_says_so_when_the_benchmarks_are_not_installed(monkeypatch):
    monkeypatch.setattr("armtrim_cli.commands.bench.PACKAGE", "armtrim_absent")
    with pytest.raises(ArmtrimError, match="the benchmarks are not installed"):
        PROGRAM.main(["bench", "dynamics"], standalone_mode=False)
