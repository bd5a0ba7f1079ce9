"""What a command checks before its work: that it can write its results, and spoils no input."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from armtrim.errors import error_at
from armtrim.estimation.wear import HISTORY_FILE
from armtrim.files import require_not_input
from armtrim.registry.store import INDEX_FILE, ModelStore
from armtrim_cli.invocation import invocation


def require_result(out: Path, *inputs: Path | None) -> None:
    """Refuse a result file that cannot be written, or that is not this command's own.

    An input that is None was not given, and is skipped.
    """
    require_writable(out)
    given = [path for path in inputs if path is not None]
    require_not_input(out, *given)
    invocation.claim(out)


def report_beside(out: Path, *inputs: Path | None) -> Path:
    """Return the path of the HTML report that goes with `out`, checked like any result."""
    report = out.with_suffix(".html")
    if report == out:
        raise error_at(out, None, "is the report's name; name a .csv file")
    require_result(report, *inputs)
    return report


def model_files(model: str | Path | None) -> list[Path]:
    """Return the files of a model folder that no result may replace, which is all but reports."""
    if not model:
        return []
    store = ModelStore.for_reading(model)
    return [store.path / INDEX_FILE, store.path / HISTORY_FILE, *store.versions.path.glob("*/*")]


def model_report(store: ModelStore, number: int | None) -> Path:
    """Return the path of a version's report. A candidate that was declined has no `number`."""
    name = "declined" if number is None else store.versions.folder_of(number).name
    return store.path / "reports" / f"{name}.html"


def require_writable_model(store: ModelStore) -> None:
    """Refuse a model folder that cannot take a new version and its report."""
    if store.is_shipped():  # the store has a better message for that
        return
    require_folder(store.path)
    require_folder(store.versions.path)
    require_folder(model_report(store, None).parent)


def require_folder(out: Path) -> None:
    """Refuse `out` unless it is a folder that takes new files, or can be made one."""
    with _as_write_error(out):
        if out.is_file():
            raise error_at(out, None, "is a file; name a folder to write to")
        _try_to_create_a_file(Path(os.path.realpath(out)))


def require_writable(out: Path) -> None:
    """Refuse a file that can be neither created nor replaced."""
    with _as_write_error(out):
        if out.exists() and not os.access(out, os.W_OK):
            raise error_at(out, None, "cannot be written: it is read-only")
        if out.is_file() or not out.exists():  # a pipe or a device is written in place
            _try_to_create_a_file(Path(os.path.realpath(out)).parent)


def _try_to_create_a_file(folder: Path) -> None:
    """Create and delete a file in `folder`, or in its nearest parent that exists.

    Permissions alone do not tell, because root has them all, on any file system.
    """
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    tempfile.TemporaryFile(dir=nearest).close()


@contextlib.contextmanager
def _as_write_error(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_at(out, None, f"cannot be written: {error.strerror}") from None
