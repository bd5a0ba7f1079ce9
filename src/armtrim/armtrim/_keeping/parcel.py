"""A model version as bytes for the network: an uncompressed ZIP of its files and a note."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from armtrim._errors import located
from armtrim._files import MEGABYTE
from armtrim._json import parse_versioned
from armtrim._model.version_files import POLICY_FILE, RECORD_FILE

MAX_PARCEL_BYTES = 4 * MEGABYTE  # a version takes about 0.4
SOURCE = "the message"
_NOTE_FILE, _FILES = "note.json", (RECORD_FILE, POLICY_FILE)
Text = Annotated[str, Field(max_length=500)]


class Note(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    effective_s: float = Field(ge=0)  # from when it counts; 0 for at once
    checksum: Text = ""  # of the files; empty without any
    base: Text = ""  # the checksum of the version that a candidate was judged against
    mode: Text = ""  # that the trainer was started in: it decides which torque it explains
    reason: Text = ""
    evidence: dict[Text, float] = Field(default={}, max_length=200)


@dataclass(frozen=True)
class Parcel:
    note: Note
    files: Mapping[str, bytes]


def checksum(files: Mapping[str, bytes]) -> str:
    digests = b"".join(hashlib.sha256(files[name]).digest() for name in sorted(files))
    return hashlib.sha256(digests).hexdigest() if files else ""


def pack(note: Note, files: Mapping[str, bytes]) -> bytes:
    text = note.model_copy(update={"checksum": checksum(files)}).model_dump_json()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {_NOTE_FILE: text.encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def unpack(content: bytes) -> Parcel:
    if len(content) > MAX_PARCEL_BYTES:
        limit = MAX_PARCEL_BYTES // MEGABYTE
        raise located(SOURCE, None, f"is larger than the limit of {limit} MB")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            if [entry.filename for entry in entries] not in ([_NOTE_FILE], [_NOTE_FILE, *_FILES]):
                raise ValueError("it holds other files")
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it is compressed")  # and could unpack to any size
            files = {entry.filename: archive.read(entry) for entry in entries}
    except Exception as error:  # zipfile raises whatever bad bytes lead it to
        raise located(SOURCE, None, f"is not a model version: {error!s:.200}") from None
    note = parse_versioned(Note, files.pop(_NOTE_FILE), SOURCE)
    if checksum(files) != note.checksum:
        raise located(SOURCE, None, "is damaged: its checksum is not its note's")
    return Parcel(note, files)
