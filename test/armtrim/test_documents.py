import pytest
from pydantic import BaseModel, ConfigDict

from armtrim import InputError
from armtrim.documents import ParameterSection, read_parameter_sections, validated


def sections(tmp_path, text, strict=False):
    path = tmp_path / "parameters.yaml"
    path.write_text(text)
    return read_parameter_sections(path, 1000, strict)


def test_sections_are_nested_repeated_and_flattened_as_in_ros(tmp_path):
    text = """
    /arm/:
      node: {ros__parameters: &first {gains: {p: 1}, rate: 060}}
    /**: {ros__parameters: {rate: 1, rate: 2}}
    /**: {ros__parameters: {<<: *first, rate: 3}}
    """
    assert sections(tmp_path, text, strict=True) == [
        ParameterSection("/arm/node", {"gains.p": 1, "rate": 60}),
        ParameterSection("/**", {"rate": 2}),
        ParameterSection("/**", {"gains.p": 1, "rate": 3}),
    ]


@pytest.mark.parametrize("text", ["node: {rate: 1}", "[1]", "node: {ros__parameters: 1}"])
def test_values_outside_a_section_are_refused_only_if_strict(tmp_path, text):
    assert sections(tmp_path, text) == []
    with pytest.raises(InputError, match="node's name"):
        sections(tmp_path, text, strict=True)


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid")
    sizes: tuple[int, int]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({}, "'sizes': is missing"),
        ({"sizes": [1, 2], "size": 1}, "'size': is an unknown key"),
        ({"sizes": 3}, "'sizes': should be a list (found 3)"),
        ({"sizes": [1, 2, 3]}, "'sizes': has too many values"),
    ],
)
def test_a_schema_problem_is_worded_without_python_types(document, cause):
    with pytest.raises(InputError) as caught:
        validated(Example, document, "file.json")
    assert str(caught.value) == f"file.json: {cause}"
