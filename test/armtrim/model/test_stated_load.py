import numpy as np

from armtrim.model.payload import StatedLoad


def test_a_put_down_may_be_announced_before_its_pick_up():
    stated = StatedLoad()
    stated.put(5.0, np.zeros(4))
    stated.put(2.0, np.array([2.0, 0.0, 0.0, 0.0]))
    assert [stated.at(time).load[0] for time in (1.0, 3.0, 6.0)] == [0.0, 2.0, 0.0]
