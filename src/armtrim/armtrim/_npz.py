"""NumPy archives from users: bounded, and never unpickled."""

import io
import zipfile

import numpy as np

from armtrim._errors import InputError


def unpack_arrays(content: bytes, max_unpacked_bytes: int) -> dict[str, np.ndarray]:
    """Raises InputError with the cause alone: the caller knows the file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_unpacked_bytes:
                raise ValueError("it unpacks to too much")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except Exception as error:  # zip, its codecs and NumPy have no common root
        raise InputError(f"is damaged: {error!s:.200}") from None
