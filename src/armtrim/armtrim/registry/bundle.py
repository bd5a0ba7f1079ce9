"""A model version as bytes for the network: an uncompressed ZIP of its files and a manifest."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from armtrim.documents import parse_versioned
from armtrim.errors import error_at
from armtrim.files import MEGABYTE
from armtrim.model.version import POLICY_FILE, RECORD_FILE

MAX_BUNDLE_BYTES = 4 * MEGABYTE  # A version takes 0.5 MB, and 2 MB with many repeated moves.
SOURCE = "the message"  # what an error calls a bundle
_MANIFEST_FILE = "note.json"
_ALLOWED_CONTENTS = ([_MANIFEST_FILE], [_MANIFEST_FILE, RECORD_FILE, POLICY_FILE])

_Text = Annotated[str, Field(max_length=500)]


class Manifest(BaseModel):
    """What a bundle says about the version in it, or about why it holds none.

    Attributes:
        effective_s: When the version takes effect. Zero means at once.
        checksum: The checksum of the files. It is empty if there are none.
        base: The checksum of the version that a candidate was judged against.
        mode: The mode that the trainer was started in, which decides what torque it explains.
        reason: Why the trainer proposes a candidate, or does not.
        evidence: The scores that a candidate was judged by.
        rollbacks: How many rollbacks the keeper has made. What was learned before the last one is
            dropped.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    effective_s: float = Field(ge=0)
    checksum: _Text = ""
    base: _Text = ""
    mode: _Text = ""
    reason: _Text = ""
    evidence: dict[_Text, float] = Field(default={}, max_length=200)
    rollbacks: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class ModelBundle:
    """A manifest, and the files of a version. A round without a candidate has no files."""

    manifest: Manifest
    files: Mapping[str, bytes]


def checksum(files: Mapping[str, bytes]) -> str:
    """Return the checksum that identifies a version by its files, or "" if there are none."""
    if not files:
        return ""
    digests = b"".join(hashlib.sha256(files[name]).digest() for name in sorted(files))
    return hashlib.sha256(digests).hexdigest()


def pack(manifest: Manifest, files: Mapping[str, bytes]) -> bytes:
    """Return the bytes of a bundle, with the files' checksum filled into its manifest."""
    manifest = manifest.model_copy(update={"checksum": checksum(files)})
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST_FILE), manifest.model_dump_json().encode())
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def unpack(content: bytes) -> ModelBundle:
    """Read a bundle from bytes that may come from anywhere, or raise `InputError`."""
    if len(content) > MAX_BUNDLE_BYTES:
        limit = MAX_BUNDLE_BYTES // MEGABYTE
        raise error_at(SOURCE, None, f"is larger than the limit of {limit} MB")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            if [entry.filename for entry in entries] not in _ALLOWED_CONTENTS:
                raise ValueError("it holds other files")
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it is compressed")  # Then it could unpack to any size.
            files = {entry.filename: archive.read(entry) for entry in entries}
    except Exception as error:  # zipfile raises whatever bad bytes lead it to.
        raise error_at(SOURCE, None, f"is not a model version: {error!s:.200}") from None
    manifest = parse_versioned(Manifest, files.pop(_MANIFEST_FILE), SOURCE)
    if checksum(files) != manifest.checksum:
        raise error_at(SOURCE, None, "is damaged: its checksum is not its manifest's")
    return ModelBundle(manifest, files)
