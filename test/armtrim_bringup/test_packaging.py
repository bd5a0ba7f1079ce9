import ast
import re
import shutil
import subprocess
import sys
import zipfile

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
RIVALS = {"adam", "ompl", "open3d", "pink", "stable_baselines3", "toppra"}
RUN_NOT_IMPORTED = {"armtrim_bringup", "ros2launch"}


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
    imported = {LISTED_AS.get(name, name) for name in imported_by(code) - RIVALS - {package}}
    manifest = etree.parse(ROOT / "src" / package / "package.xml")
    listed = {re.sub("^python3-|-pip$", "", key) for key in manifest.xpath("//exec_depend/text()")}
    for comment in manifest.xpath("//comment()"):
        listed |= {*comment.text.removeprefix(" Without a rosdep key: ").strip().split(", ")}
    assert listed - RUN_NOT_IMPORTED == imported


def test_colcon_builds_a_workspace_that_works_without_its_sources(tmp_path):
    source = tmp_path / "src" / "armtrim"
    litter = shutil.ignore_patterns(".*", "build", "install", "log", "out", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=litter)
    colcon = [sys.executable, "-m", "colcon"]
    subprocess.run([*colcon, "build"], cwd=tmp_path, check=True, capture_output=True)
    one_package = [
        *colcon,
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
    assert {path.name for path in install.glob("armtrim_ros/lib/armtrim_ros/*")} == NODES
    assert "armtrim_ros/no_shared_memory.xml" in PACKAGE_DATA
    assert all(any(install.glob(f"*/lib/*/*-packages/{name}")) for name in PACKAGE_DATA)
    program = "from armtrim._files import *; print(__import__('armtrim').__file__, shipped('urdf'))"
    script = f""". install/setup.bash; {sys.executable} -c "{program}"
        PATH=install/armtrim_cli/bin:$PATH
        armtrim simulate --robot ur5e_reference --model ur5e --seconds 5 --out log.csv
        armtrim identify --robot ur5e_reference log.csv --model model"""
    printed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True).split()
    assert all(path.startswith(str(install)) for path in printed[:2])
    assert (tmp_path / "model" / "reports" / "0001.html").exists()


def test_the_wheel_holds_the_packages_and_their_data(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    wanted = [f"share/armtrim_bringup/{name}" for name in SHARED] + PACKAGE_DATA
    for ending in (*wanted, "armtrim_ros/_nodes/sim.py", "armtrim_cli/templates/report.html"):
        assert any(name.endswith(ending) for name in names), ending
