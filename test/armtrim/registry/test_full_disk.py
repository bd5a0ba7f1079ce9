"""A full disk: no file can be made or grow, but what a file holds already can be overwritten."""

import errno

import pytest

from armtrim import ArmtrimError
from armtrim.files import write_atomically
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore


@pytest.fixture
def store(arm, tmp_path):
    store = ModelStore(tmp_path / "model")
    for _ in range(4):
        store.add(nominal_version(arm), reports={".html": "report"})
    return store


def fill_disk(monkeypatch, sparing=()):
    def write(path, content):
        if path.name not in sparing:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, content)

    monkeypatch.setattr("armtrim.registry.store.write_atomically", write)


def test_a_version_whose_report_does_not_fit_is_not_added(store, arm, monkeypatch):
    fill_disk(monkeypatch, sparing=["model.json", "0005.html"])
    with pytest.raises(ArmtrimError, match="No space left"):
        store.add(nominal_version(arm), reports={".html": "report", ".urdf": "robot"})
    assert (store.index().active, store.versions.numbers()) == (4, [1, 2, 3, 4])
    assert not store.report_path(5).exists()


def test_rollback_and_pruning_use_the_space_that_was_kept_for_them(store, monkeypatch):
    fill_disk(monkeypatch)
    kept_bytes = (store.path / ".spare").stat().st_size
    assert [store.rollback(), store.rollback()] == [3, 2]
    assert (store.path / "model.json").stat().st_size < kept_bytes
    assert store.prune(1) == [3]
    assert (store.index().active, store.versions.numbers()) == (2, [1, 2, 4])


def test_a_first_version_that_did_not_fit_leaves_a_folder_that_takes_the_next(
    arm, tmp_path, monkeypatch
):
    store = ModelStore(tmp_path / "model")
    fill_disk(monkeypatch, sparing=["0001.html"])
    with pytest.raises(ArmtrimError, match="No space left"):
        store.add(nominal_version(arm), reports={".html": "report", ".urdf": "robot"})
    store.require_room_for(arm)
