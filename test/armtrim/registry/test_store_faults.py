"""The model folder against kills, power cuts and full disks."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from armtrim import ArmtrimError
from armtrim.model.version import encode, nominal_version
from armtrim.registry import store
from armtrim.registry.store import ModelStore


@pytest.fixture(scope="module")
def version(arm):
    return replace(nominal_version(arm), made_by="first")


@pytest.fixture
def folder(tmp_path, version):
    folder = ModelStore(tmp_path / "model")
    folder.add(version)
    return folder


DISK_CALLS = {"open", "write", "fsync", "mkdir", "rename", "replace", "unlink", "rmdir", "flock"}


def write_until_killed(folder, version, acknowledge, calls):
    """It is killed just before a call to the disk, by count: a timer would race with the disk."""

    def count(frame, event, function):
        nonlocal calls
        if event == "c_call" and function.__name__ in DISK_CALLS and (calls := calls - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = lambda _: None  # a kill loses nothing that the kernel has
    sys.setprofile(count)
    while True:
        os.write(acknowledge, b"%d " % folder.add(version, unattended=True))
        os.write(acknowledge, b"%d " % folder.add(version, candidate=True, unattended=True))
        folder.promote()
        folder.rollback()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killing_the_writer_at_200_random_moments_loses_nothing(folder, version, monkeypatch):
    monkeypatch.setattr(store, "UNATTENDED_KEPT", 2)  # so that it is killed while pruning too
    checked, torn, files = set(), set(), encode(version)
    for calls in random.Random(0).choices(range(100), k=200):  # one round of the writer's
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                write_until_killed(folder, version, writing, calls)
            finally:
                os._exit(1)
        os.close(writing)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        acknowledged = b"1 " + os.read(reading, 4096)
        os.close(reading)
        torn |= {path.name.split(".")[1].strip("0123456789") for path in folder.path.rglob("*.tmp")}
        index, numbers = folder.index(), folder.versions.numbers()
        assert {1, index.active, index.candidate or 1, *index.earlier} <= {*numbers}
        assert int(acknowledged.split()[-1]) in numbers
        for number in {*numbers} - checked:
            assert all(
                (folder.versions.folder_of(number) / k).read_bytes() == files[k] for k in files
            )
            assert folder.versions.origin(number).sha256.keys() == files.keys()
        checked |= {*numbers}
    assert torn == {"", "version", "policy", "origin", "model"}  # a numbered folder, and each file
    folder.add(version, unattended=True)
    assert not list(folder.path.rglob(".*.tmp"))
    assert len([folder.versions.read(number) for number in folder.versions.numbers()]) <= 6


class Disk:
    """What a file system promises: a file's bytes, or a folder's names, as of their last fsync."""

    def __init__(self, root):
        self.root, self.synced, self._held = root, {}, []
        for path in [root, *root.rglob("*")]:
            self.sync(path)

    def sync(self, path):
        self._held.append(os.open(path, os.O_RDONLY))  # or the inode could be used again
        self.synced[path.stat().st_ino] = self.now(path)

    def now(self, path):
        if not path.is_dir():
            return path.read_bytes()
        return {entry.name: (entry.inode(), entry.is_dir()) for entry in os.scandir(path)}

    def after_a_cut(self, target):
        """Each outcome: no unsynced name has reached the disk, or those of one folder have."""
        for early in [None, self.root, *(p for p in self.root.rglob("*") if p.is_dir())]:
            state = self.synced | ({early.stat().st_ino: self.now(early)} if early else {})
            self._restore(state, self.root.stat().st_ino, True, target)
            yield ModelStore(target)
            shutil.rmtree(target)

    def _restore(self, state, inode, is_folder, path):
        if not is_folder:
            path.write_bytes(state.get(inode, b""))
            return
        path.mkdir()
        for name, entry in state.get(inode, {}).items():
            self._restore(state, *entry, path / name)

    def close(self):
        for descriptor in self._held:
            os.close(descriptor)


def test_a_power_cut_at_any_step_leaves_the_old_version_or_the_new(folder, version, monkeypatch):
    def cut():
        return {left.active().made_by for left in disk.after_a_cut(folder.path.with_name("cut"))}

    def fsync(descriptor):
        seen.update(cut())
        disk.sync(Path(f"/proc/self/fd/{descriptor}"))

    with contextlib.closing(Disk(folder.path)) as disk:
        seen = set()
        monkeypatch.setattr(os, "fsync", fsync)
        folder.add(replace(version, made_by="second"))
        assert seen == {"first", "second"}
        assert cut() == {"second"}


def test_a_disk_that_fills_at_any_step_leaves_a_good_version(folder, version, monkeypatch):
    def fsync(_):
        if next(calls) >= failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    left = []
    for failing in range(20):
        calls = itertools.count()
        try:
            folder.add(replace(version, made_by=f"try {failing}"))
            break
        except ArmtrimError as error:
            assert "cannot be written: No space" in str(error)  # noqa: PT017
        left.append(folder.active().made_by)
        assert not list(folder.path.rglob("*.tmp"))
    assert left[:-1] == ["first"] * 8  # the last step only syncs what is already in place
    assert folder.active().made_by == f"try {failing}"


def test_a_frozen_writer_is_waited_for_only_so_long(folder, version):
    folder.lock_wait_s = 0.0
    folder.add(version)  # a free lock is taken, however little time is left
    with (folder.path / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(ArmtrimError, match="another writer has held it"):
            folder.add(version)
        assert folder.active().made_by == "first"
