"""Each script in examples/ runs, and prints what the physics says."""

import re
from importlib import import_module

import pytest

from support import ROOT
from warm_command import run_warm

HANGING_M = 0.5 + 2.0 * 9.81 / 200
EXPECTED = {
    "1_control_loop.py": lambda bare, trimmed: 0 < trimmed < bare / 3,
    "2_dynamics.py": lambda payload_kg: abs(payload_kg - 2.0) < 0.02,
    "3_hessian.py": lambda *found: (
        found == pytest.approx((HANGING_M, (9.81 / HANGING_M) ** 0.5, 10.0), abs=1e-3)
    ),
    "4_plan.py": lambda time_s, detour_rad, nm: time_s < 3 and detour_rad > 0.1 and nm <= 120,
    "5_distance_map.py": lambda *found: found == pytest.approx((0.2, 0.1), abs=0.02),
}
PUBLIC = (
    *("armtrim", "armtrim.testing", "armtrim_dynamics", "armtrim_elastic"),
    *("armtrim_learn.gym", "armtrim_motion"),
)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda x: x.stem)
def test_an_example(script):
    assert not re.search(r"\._[a-z]|import _", script.read_text())
    done = run_warm([str(script)], timeout_s=600)
    assert done.returncode == 0, done.stderr
    assert not re.search("fault: (?!None)", done.stdout)
    assert EXPECTED[script.name](*map(float, re.findall(r"\d[\d.]*", done.stdout))), done.stdout


@pytest.mark.parametrize("module", PUBLIC)
def test_the_manual_lists_exactly_the_public_names(module):
    page = (ROOT / "docs/reference/python.md").read_text()
    section = page.partition(f"\n## `{module}`\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    assert set(re.findall(r"`(\w+)", first_cells)) == set(import_module(module).__all__)
