import pytest

from armtrim_bench import ik


@pytest.fixture(autouse=True)
def few_poses(data, monkeypatch):
    monkeypatch.setenv("ARMTRIM_DATA", str(data))
    monkeypatch.setattr(ik, "POSES", 10)
    monkeypatch.setattr(ik, "SCENES_EACH", 1)


def test_the_independent_checker_passes_every_answer():
    pytest.importorskip("pink")
    pytest.importorskip("daqp")
    ratios = ik.measure()["ratios"]
    assert ratios["solved"] == 1
    assert ratios["pink_solved"] > 0.9


def test_without_pink_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(ik, "install_command", lambda _: "pip install it")
    assert ik.measure()["method"].endswith("pip install it.")
