"""The building blocks of `version.json`: bounded numbers, strict records and packed arrays."""

import base64
import math
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from armtrim.arrays import Array

# No arm comes near this. Far beyond it a torque overflows, and no limit catches NaN.
MAX_MAGNITUDE = 1e9
_PACKED_TYPE = np.dtype("<f4")


def _within_range(value: float) -> float:
    if abs(value) > MAX_MAGNITUDE:
        raise ValueError(f"it should be within {MAX_MAGNITUDE:g} of zero")
    return value


Number = Annotated[float, AfterValidator(_within_range)]


class StrictRecord(BaseModel):
    """A part of the file, which allows no unknown key and no number that is not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class PackedArray(StrictRecord):
    """An array that is too large to be read by eye, as Base64 of little-endian float32."""

    shape: list[Annotated[int, Field(ge=0, le=10**8)]] = Field(max_length=8)
    float32: str

    @staticmethod
    def of(values: Array) -> dict[str, object]:
        """Return the fields for an array, ready for validation."""
        content = base64.b64encode(values.astype(_PACKED_TYPE).tobytes())
        return {"shape": list(values.shape), "float32": content.decode()}

    def array(self) -> Array:
        """Return the values, in single precision."""
        content = base64.b64decode(self.float32, validate=True)
        if len(content) != math.prod(self.shape) * _PACKED_TYPE.itemsize:
            raise ValueError("its length does not match its shape")
        return np.frombuffer(content, _PACKED_TYPE).reshape(self.shape).astype(np.float32)

    @model_validator(mode="after")
    def _require_bounded(self) -> "PackedArray":
        if not (np.abs(self.array()) <= MAX_MAGNITUDE).all():
            raise ValueError(f"its values should be within {MAX_MAGNITUDE:g} of zero")
        return self
