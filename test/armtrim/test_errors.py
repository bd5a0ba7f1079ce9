import pytest

from armtrim import ArmtrimError
from armtrim.errors import require_extra, suggestion


@pytest.mark.parametrize(
    ("name", "valid", "hint"),
    [
        ("elbwo", ["wrist", "elbow"], "did you mean 'elbow'?"),
        ("x", ["wrist", "elbow"], "valid: wrist, elbow"),
        ("x", [], "valid: none"),
    ],
)
def test_a_wrong_name_gets_the_nearest_or_the_list(name, valid, hint):
    assert suggestion(name, valid) == hint


def test_a_long_list_of_names_is_cut():
    assert len(suggestion("x", (f"link_{i}" for i in range(2000)))) < 500


def test_a_missing_module_names_its_extra():
    require_extra("sim", "json")
    with pytest.raises(ArmtrimError, match="'sim' extra"):
        require_extra("sim", "no_such_module")
