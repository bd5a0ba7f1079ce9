import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from lxml import etree

from support import ROOT

NODES = {"reference", "dynamics", "policy", "estimator", "trainer", "controller", "guard", "sim"}
NODES |= {"keeper", "planner", "mapper"}
SHARED = ("launch/sim.launch.py", "config/ur5e.yaml", "urdf/ur5e.urdf", "models/ur5e/model.json")
PACKAGE_DATA = [
    "/".join(path.relative_to(ROOT / "src").parts[1:])
    for pattern in ("armtrim_ros/*/*.xml", "armtrim_elastic/*/scenes/*")
    for path in (ROOT / "src").glob(pattern)
]
# What a package.xml calls a module, where that is neither its name nor python3-NAME(-pip).
LISTED_AS = {"PIL": "pil", "torch": "pytorch", "hppfcl": "coal", "backports": "backports.zstd"}
# The benchmarks' optional baselines. A benchmark says how to install any that it lacks.
BASELINES = {"adam", "fcl", "ompl", "open3d", "pink", "stable_baselines3", "toppra", "vamp"}
RUN_NOT_IMPORTED = {"armtrim_bringup", "pycollada", "ros2launch"}
COLCON = [sys.executable, "-m", "colcon"]
WALL_TIME_PACKAGES = {"armtrim_ros", "armtrim_bringup", "armtrim_cli"}
OLD_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
NEW_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
TRANSPORTS_VARIABLE = "FASTDDS_BUILTIN_TRANSPORTS"


def imported_by(folder):
    names = set()
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, "compression"}


@pytest.mark.parametrize(
    "package", sorted(path.parent.name for path in ROOT.glob("src/*/package.xml"))
)
def test_a_package_lists_just_what_it_imports(package):
    code = ROOT / "launch" if package == "armtrim_bringup" else ROOT / "src" / package / package
    imported = {LISTED_AS.get(name, name) for name in imported_by(code) - BASELINES - {package}}
    manifest = etree.parse(ROOT / "src" / package / "package.xml")
    listed = {re.sub("^python3-|-pip$", "", key) for key in manifest.xpath("//exec_depend/text()")}
    for comment in manifest.xpath("//comment()"):
        listed |= {*comment.text.removeprefix(" Without a rosdep key: ").strip().split(", ")}
    if package == "armtrim_bringup":
        imported.add("armtrim_ros")  # The launch files run its executables.
    assert listed - RUN_NOT_IMPORTED == imported


def copy_clone(destination):
    litter = shutil.ignore_patterns(".*", "build", "install", "log", "out", "__pycache__")
    shutil.copytree(ROOT, destination, symlinks=True, ignore=litter)


def test_colcon_builds_a_workspace_that_works_without_its_sources(tmp_path):
    source = tmp_path / "src" / "armtrim"
    copy_clone(source)
    subprocess.run([*COLCON, "build"], cwd=tmp_path, check=True, capture_output=True)
    one_package = [
        *COLCON,
        "test",
        "--packages-select",
        "armtrim_sim",
        "--return-code-on-test-failure",
    ]
    subprocess.run([*one_package, "--pytest-args", " -kcamera"], cwd=tmp_path, check=True)
    results = etree.parse(tmp_path / "build" / "armtrim_sim" / "pytest.xml")
    assert results.xpath("//testcase[contains(@classname, 'test_camera')]")
    shutil.rmtree(source)
    install = tmp_path / "install"
    executables = {path.name for path in install.glob("armtrim_ros/lib/armtrim_ros/*")}
    assert executables == {*NODES, "armtrim_graph"}
    profile = fast_dds_settings(tmp_path, ROS_DISTRO="jazzy")[OLD_PROFILE_VARIABLE]
    assert Path(profile).is_file()
    assert "armtrim_ros/no_shared_memory.xml" in PACKAGE_DATA
    assert all(any(install.glob(f"*/lib/*/*-packages/{name}")) for name in PACKAGE_DATA)
    assert any(install.glob("armtrim_bench/lib/*/*-packages/armtrim_bench/baselines/sb3.py"))
    program = "from armtrim.files import *; print(__import__('armtrim').__file__, shipped('urdf'))"
    script = f""". install/setup.bash; {sys.executable} -c "{program}"
        PATH=install/armtrim_cli/bin:$PATH
        armtrim simulate --robot ur5e_reference --model ur5e --seconds 5 --out log.csv
        armtrim identify --robot ur5e_reference log.csv --model model"""
    printed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True).split()
    assert all(path.startswith(str(install)) for path in printed[:2])
    assert (tmp_path / "model" / "reports" / "0001.html").exists()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone that is its own workspace, built with links by a colcon outside its .environment."""
    folder = tmp_path_factory.mktemp("workspace") / "armtrim"
    copy_clone(folder)
    (folder / ".environment").symlink_to(sys.prefix)
    build = [*COLCON, "build", "--symlink-install"]
    subprocess.run(build, cwd=folder, check=True, capture_output=True)
    return folder


def fast_dds_settings(workspace, shell="bash", **variables):
    """The Fast DDS variables that a new shell exports once it has sourced the workspace."""
    command = [shutil.which(shell), "-c", f". install/local_setup.{shell} && env"]
    environment = {"PATH": os.defpath, **variables}
    printed = subprocess.check_output(command, cwd=workspace, env=environment, text=True)
    return dict(re.findall("^(FAST.*?)=(.*)", printed, re.MULTILINE))


def test_executables_run_in_the_environment_that_bootstrap_made(clone):
    executables = [*clone.glob("install/armtrim_ros/lib/armtrim_ros/*")]
    executables.append(clone / "install/armtrim_cli/bin/armtrim")
    first_lines = {path.read_text().splitlines()[0] for path in executables}
    assert first_lines == {f"#!{clone}/.environment/bin/python"}


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize(
    ("distro", "variable"),
    [
        ("humble", OLD_PROFILE_VARIABLE),
        ("jazzy", OLD_PROFILE_VARIABLE),
        ("kilted", NEW_PROFILE_VARIABLE),
        ("lyrical", NEW_PROFILE_VARIABLE),
    ],
)
def test_sourcing_the_workspace_selects_the_fast_dds_profile(clone, shell, distro, variable):
    if shutil.which(shell) is None:
        pytest.skip(f"{shell} is not installed")
    settings = fast_dds_settings(clone, shell, ROS_DISTRO=distro)
    assert settings.keys() == {variable, TRANSPORTS_VARIABLE}
    assert settings[TRANSPORTS_VARIABLE] == "UDPv4"
    profile = ROOT / "src/armtrim_ros/armtrim_ros/no_shared_memory.xml"
    assert Path(settings[variable]).read_text() == profile.read_text()


@pytest.mark.parametrize("distro", ["jazzy", "kilted"])
@pytest.mark.parametrize(
    "variable", [OLD_PROFILE_VARIABLE, NEW_PROFILE_VARIABLE, TRANSPORTS_VARIABLE]
)
def test_the_users_fast_dds_settings_are_left_alone(clone, distro, variable):
    own = {variable: "mine"}
    assert fast_dds_settings(clone, ROS_DISTRO=distro, **own) == own


def packages_that_may_run_beside(package, clone, *options):
    """colcon runs two packages at once unless one depends on the other."""
    names = [*COLCON, "--log-base", os.devnull, "list", "--names-only", *options]
    packages = set(subprocess.check_output(names, cwd=clone, text=True).split())
    for relation in ("--packages-up-to", "--packages-above"):
        related = subprocess.check_output([*names, relation, package], cwd=clone, text=True)
        packages -= set(related.split())
    return packages


@pytest.mark.parametrize("package", sorted(WALL_TIME_PACKAGES))
def test_nothing_runs_beside_the_wall_time_tests(clone, package):
    assert packages_that_may_run_beside(package, clone) == set()


def test_without_colcon_meta_training_would_run_beside_them(clone):
    assert "armtrim_learn" in packages_that_may_run_beside("armtrim_ros", clone, "--metas")


@pytest.mark.parametrize("plugin", ["launch_testing", "launch_ros", "launch_pytest"])
def test_the_pytest_plugins_of_a_sourced_ros_are_not_loaded(tmp_path, plugin):
    record = tmp_path / "ros_plugin-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: ros_plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[pytest11]\n{plugin} = fails_to_import\n")
    python_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    collect = [sys.executable, "-m", "pytest", "--collect-only", "test/armtrim/test_errors.py"]
    subprocess.run(collect, cwd=ROOT, env={**os.environ, "PYTHONPATH": python_path}, check=True)


def test_the_wheel_holds_the_packages_and_their_data(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    wanted = [f"share/armtrim_bringup/{name}" for name in SHARED] + PACKAGE_DATA
    wanted += ["armtrim_ros/nodes/sim.py", "armtrim_cli/templates/report.html"]
    wanted += ["armtrim_bench/baselines/sb3.py"]
    for ending in wanted:
        assert any(name.endswith(ending) for name in names), ending
