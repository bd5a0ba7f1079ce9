from importlib import import_module

import pytest

from armtrim_bench import NAMES
from support import armtrim


def test_an_unknown_benchmark_gets_the_nearest_name():
    assert "did you mean 'dynamics'" in armtrim("bench", "dynamic", status=2).stderr


@pytest.mark.parametrize("name", NAMES)
def test_every_benchmark_imports(name):
    assert callable(import_module(f"armtrim_bench.{name}").measure)
