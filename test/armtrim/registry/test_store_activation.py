import hashlib
import shutil
from dataclasses import replace

import pytest

from armtrim import ArmtrimError, InputError
from armtrim.files import shipped
from armtrim.model.version import nominal_version
from armtrim.registry import store
from armtrim.registry.store import ModelStore


@pytest.fixture(scope="module")
def version(arm):
    return nominal_version(arm)


@pytest.fixture
def folder(tmp_path, version):
    folder = ModelStore(tmp_path / "model")
    folder.add(version)
    return folder


def way_back(folder):
    numbers = []
    with pytest.raises(ArmtrimError, match="was active before") as refusal:  # noqa: PT012
        while True:
            numbers.append(folder.rollback())
    assert refusal.value.exit_status == 1
    return numbers


def test_each_rollback_goes_further_back_through_what_was_active(folder, version):
    for activate in (True, False, True, True):
        folder.add(version, activate=activate)
    assert folder.rollback() == 4
    assert folder.add(version) == 6
    assert way_back(folder) == [4, 2, 1]
    assert (folder.index().active, folder.versions.numbers()) == (1, [1, 2, 3, 4, 5, 6])
    assert folder.promote(5) == 5
    assert way_back(folder) == [1]


def test_a_candidate_waits_and_lapses_with_the_version_that_it_beat(folder, version):
    folder.add(replace(version, made_by="better"), candidate=True)
    assert folder.active().made_by == "urdf"
    assert folder.promote() == 2
    assert folder.active().made_by == "better"
    folder.add(version, candidate=True)
    folder.rollback()
    with pytest.raises(ArmtrimError, match="no candidate waits"):
        folder.promote()


@pytest.mark.parametrize("candidate", [False, True])
def test_what_was_judged_against_an_outdated_version_is_only_stored(folder, version, candidate):
    folder.add(version)
    assert folder.add(version, candidate=candidate, parent=1) == 3
    assert (folder.index().active, folder.index().candidate) == (2, None)


def test_a_damaged_version_is_skipped_and_cannot_be_promoted(folder, version):
    for _ in range(2):
        (folder.versions.folder_of(folder.add(version)) / "policy.onnx").write_bytes(b"\x08")
    with pytest.raises(InputError, match=r"0003/policy\.onnx: is damaged.*armtrim rollback"):
        folder.active()
    assert folder.rollback() == 1
    for number, message in ((2, "is damaged"), (9, "has no version 9")):
        with pytest.raises(InputError, match=message):
            folder.promote(number)
    assert folder.index().active == 1


def test_promoting_by_number_mends_a_folder_that_lost_its_index(folder):
    (folder.path / "model.json").write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match="`armtrim promote --version N` mends it"):
        folder.promote()
    folder.promote(1)
    assert (folder.path / "model.json.damaged").read_text() == "<<<<<<< HEAD"
    (folder.path / "model.json").unlink()
    folder.promote(1)
    assert folder.active().made_by == "urdf"
    (folder.path / "model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"this release reads format 1$"):
        folder.promote(1)


def test_only_unattended_versions_are_pruned_unasked(folder, version, monkeypatch):
    monkeypatch.setattr(store, "UNATTENDED_KEPT", 2)
    for unattended in (True, False, True, True, True, True):
        folder.add(version, unattended=unattended)
    for _ in range(5):  # candidates must not crowd out the way back
        folder.add(version, candidate=True, unattended=True)
    assert folder.versions.numbers() == [1, 3, 5, 6, 7, 10, 11, 12]
    assert way_back(folder) == [6, 5, 3, 1]


def test_pruning_on_request_keeps_what_is_in_use_and_reuses_no_number(folder, version):
    for activate in (True, True, False, False):
        folder.add(version, activate=activate)
    assert folder.prune(1) == [1, 4]
    assert folder.add(version, activate=False) == 6
    assert way_back(folder) == [2]


def test_windows_line_endings_are_no_damage(folder):
    for path in folder.path.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert folder.active().made_by == "urdf"


def test_pruning_keeps_an_intact_way_back(folder, version):
    (folder.versions.folder_of(folder.add(version)) / "policy.onnx").write_bytes(b"")
    folder.add(version)
    assert (folder.prune(1), folder.rollback()) == ([2], 1)


def test_a_version_says_where_it_came_from(folder, version, tmp_path):
    (log := tmp_path / "log\udcff.csv").write_text("time")
    folder.add(version, sources=[log], evidence={"ratio": 0.5, "worst": float("nan")})
    origin = folder.versions.origin(2)
    assert (origin.parent, origin.evidence) == (1, {"ratio": 0.5, "worst": "nan"})
    assert origin.sources[0].sha256 == hashlib.sha256(b"time").hexdigest()


def test_a_shipped_model_is_never_written_but_its_copy_is(tmp_path, version, ur5e):
    (tmp_path / "link").symlink_to(shipped("models") / "ur5e")
    before = sorted(shipped("models").rglob("*"))
    for folder in (ModelStore.for_reading("ur5e"), ModelStore(tmp_path / "link")):
        for write, *arguments in (
            (folder.add, version),
            (folder.promote, 1),
            (folder.rollback,),
            (folder.prune, 1),
            (folder.require_room_for, ur5e),
        ):
            with pytest.raises(InputError, match="ships with armtrim"):
                write(*arguments)
    assert sorted(shipped("models").rglob("*")) == before
    copy = ModelStore(shutil.copytree(tmp_path / "link", tmp_path / "copy"))
    assert copy.index().active > copy.rollback()
