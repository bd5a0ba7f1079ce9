import json

from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from support import armtrim


def test_promote_and_rollback_from_the_command_line(tmp_path, arm):
    folder, model = ModelStore(tmp_path), ("--model", tmp_path)
    for options in ({}, {"activate": False}, {"candidate": True}):
        folder.add(nominal_version(arm), **options)
    (tmp_path / "versions/0002/policy.onnx").write_bytes(b"")
    assert "Version 3 (urdf) is now active" in armtrim("promote", *model).stdout
    listed = json.loads(armtrim("models", *model, "--json").stdout)["versions"]
    states = [(entry["state"], bool(entry["damage"])) for entry in listed]
    assert states == [("earlier", False), ("declined", True), ("active", False)]
    assert json.loads(armtrim("rollback", *model, "--json").stdout)["active"] == 1
    assert "no version was active before 1" in armtrim("rollback", *model, status=1).stderr
    (tmp_path / "versions/0001/policy.onnx").write_bytes(b"")
    assert "active version is damaged" in armtrim("models", *model, status=1).stderr
