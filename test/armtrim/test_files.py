import errno
import os
import threading

import pytest

from armtrim import ArmtrimError, InputError
from armtrim.files import MEGABYTE, open_text, read_bytes, read_text, write_atomically


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((name, "épaule 90°") for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("cp1252", "\ufffdpaule 90\ufffd"),
    ],
)
def test_unicode_reads_the_same_and_other_letters_are_never_guessed(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes("épaule 90°".encode(encoding))
    with open_text(tmp_path / "a", MEGABYTE) as file:
        assert file.read() == read_text(tmp_path / "a", MEGABYTE) == text


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "cannot be read: No such file"),
        ("x" * 300, "cannot be read: File name too long"),
        ("folder", "is a folder"),
        ("binary", "is not a text file"),
        ("zeros", "is not a text file"),
        ("large", "is larger than the limit of 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "binary").write_bytes(b"PK\3\4\0\0")
    (tmp_path / "zeros").write_bytes(bytes(4096))
    (tmp_path / "large").write_bytes(b"a" * (MEGABYTE + 1))
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read_text(tmp_path / name, MEGABYTE)


def test_the_size_limit_holds_for_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"a" * 11], daemon=True).start()
    with pytest.raises(InputError, match="larger than the limit"):
        read_bytes(pipe, 10)


@pytest.mark.parametrize("name", ["out.csv", "x" * 255], ids=["short", "longest"])
def test_a_write_makes_its_folders_and_leaves_only_the_file(tmp_path, name):
    path = tmp_path / "new" / name
    write_atomically(path, "é")
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == "é".encode()


def test_a_failed_write_leaves_the_old_content(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ArmtrimError, match="out: cannot be written: No space"):
        write_atomically(path, "new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_write_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"


def test_a_write_goes_into_a_pipe_and_does_not_replace_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, "new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_a_folder_is_not_written_over(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write_atomically(tmp_path, "new")
