import json

import numpy as np
import pytest

from armtrim.logs.read import write_log
from page_support import HOSTILE, page_text
from support import armtrim


def test_report_compares_the_turns_with_and_without_the_trim(tmp_path):
    time = np.arange(2400)[:, None] / 100
    target, share = np.sin(2 * time), np.interp(time % 12, [0, 1, 6, 7], [0, 1, 1, 0])
    position = target - 0.004 * (1 - 0.75 * share) * np.cos(2 * time)
    signals = {"position": position, "target": target, "authority": share}
    signals = {name: np.tile(values, 2) for name, values in signals.items()}
    signals["position"][:, 1:] = target - 1e-4 * (1 + share)
    write_log(tmp_path / "log.csv", (HOSTILE, "wrist"), time[:, 0], signals, simulated=False)
    done = armtrim("report", tmp_path / "log.csv", "--out", tmp_path / "page.html", "--json")
    trim = json.loads(done.stdout)["trim"]["joints"][HOSTILE]
    assert trim["off_rms_rad"] / trim["on_rms_rad"] == pytest.approx(4, rel=0.02)
    page = page_text(tmp_path / "page.html", plots=2)
    assert "3.8 times lower" in page
    assert "But wrist is 2.0 times worse" in page
    assert HOSTILE in page
