import json

import numpy as np
import pytest
from typer.testing import CliRunner

from armtrim import ArmtrimError
from armtrim_cli.commands import elastic
from armtrim_cli.main import app
from armtrim_elastic import simulate
from page_support import HOSTILE, page_text
from soft_support import FIBRES, GROUND, write_scene

GOAL = {"kind": "centre_of_mass_position", "target": [None, None, 0.001], "within": 1e-4}


def test_it_writes_activations_frames_and_an_animation_that_loads_nothing(tmp_path):
    """Stretched so far, the block also begins to buckle, which its second step must get through."""
    fibre = FIBRES[2] | {"name": f"{HOSTILE}, and a comma"}
    scene = write_scene(
        tmp_path, obstacles=[GROUND], muscles=[fibre], goals=[GOAL], duration_s=0.05
    )
    done = CliRunner().invoke(
        app, ["elastic", str(scene), "--out", str(tmp_path / "out"), "--json"]
    )
    result = json.loads(done.stdout)
    assert "frame 2" in done.stderr
    assert result["travel_m"][2] == pytest.approx(0.001, rel=0.05)
    assert result["travel_lengths"] == pytest.approx(0.001 / 0.04, rel=0.05)
    frames = np.load(result["frames"])
    table = np.loadtxt(result["activations"], delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.column_stack([frames["time_s"], frames["activations"]]))
    assert HOSTILE in page_text(tmp_path / "out" / "animation.html", plots=0, player=True)


def test_a_step_that_does_not_converge_is_explained_and_finished_frames_are_kept(tmp_path):
    ram = GROUND | {"name": "ram", "path": [[0.05, 0, 0, 0], [0.075, 0, 0, 0.05]]}
    scene = write_scene(tmp_path, {"pinned_m": [[-1, -1, 0], [1, 1, 0.001]]}, obstacles=[ram])
    with pytest.raises(ArmtrimError, match=r"from 0.05 s does not converge.*'ram'. 2 of 4 frames"):
        elastic.run_elastic(str(scene), tmp_path / "out", as_json=False)
    assert len(np.load(tmp_path / "out" / "frames.npz")["positions"]) == 3


def test_an_interrupted_run_keeps_its_frames(tmp_path, monkeypatch):
    def interrupted(scene, whole=simulate):
        yield from list(whole(scene))[:4]
        raise KeyboardInterrupt

    monkeypatch.setattr("armtrim_elastic.simulate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        elastic.run_elastic(str(write_scene(tmp_path)), tmp_path, as_json=False)
    assert len((tmp_path / "activations.csv").read_text().splitlines()) == 5
