"""What a command checks before its work: that it can write its results, and spoils no input."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from armtrim.errors import error_at
from armtrim.estimation.wear import HISTORY_FILE
from armtrim.files import require_output
from armtrim.registry.store import INDEX_FILE, ModelStore


def require_result(out: Path, *inputs: Path | None) -> None:
    require_writable(out)
    require_output(out, *filter(None, inputs))


def report_beside(out: Path, *inputs: Path | None) -> Path:
    """The name of the report that goes with `out`, which has been checked."""
    if (report := out.with_suffix(".html")) == out:
        raise error_at(out, None, "is the report's name; name a .csv file")
    require_result(report, *inputs)
    return report


def model_files(model: str | Path | None) -> list[Path]:
    """As inputs. A model's reports are results."""
    if not model:
        return []
    folder = ModelStore.for_reading(model)
    return [folder.path / INDEX_FILE, folder.path / HISTORY_FILE, *folder.shelf.path.glob("*/*")]


def model_report(folder: ModelStore, number: int | None) -> Path:
    """Without a number, for a candidate that became no version."""
    name = "declined" if number is None else folder.shelf.folder_of(number).name
    return folder.path / "reports" / f"{name}.html"


def require_writable_model(folder: ModelStore) -> None:
    if not folder.is_shipped():  # the store has a better message for that
        for path in (folder.path, folder.shelf.path, model_report(folder, None).parent):
            require_folder(path)


def require_folder(out: Path) -> None:
    """`out` is a folder that takes new files, or can be made one."""
    with _trying(out):
        if out.is_file():
            raise error_at(out, None, "is a file; name a folder to write to")
        _try_a_file(Path(os.path.realpath(out)))


def require_writable(out: Path) -> None:
    with _trying(out):
        if out.exists() and not os.access(out, os.W_OK):
            raise error_at(out, None, "cannot be written: it is read-only")
        if out.is_file() or not out.exists():  # a pipe or a device is written in place
            _try_a_file(Path(os.path.realpath(out)).parent)


def _try_a_file(folder: Path) -> None:
    """Permissions alone do not tell: root has them all, on any file system."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    tempfile.TemporaryFile(dir=nearest).close()


@contextlib.contextmanager
def _trying(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_at(out, None, f"cannot be written: {error.strerror}") from None
