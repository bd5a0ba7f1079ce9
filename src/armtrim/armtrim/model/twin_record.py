"""The schema of the twin in `version.json`, and its conversion to and from `Twin`."""

from typing import Literal

import numpy as np

from armtrim.model.friction import TERMS
from armtrim.model.records import Number, PackedArray, StrictRecord
from armtrim.model.twin import OUTPUTS, ActuatorNetwork, Joints, Twin

_SIGNED = ("offset", "ripple_sin", "ripple_cos", "ripple_per_rad")
_POSITIVE = ("stribeck_rad_s", "gain", "limit", "max_speed", "max_acceleration")


class _Network(StrictRecord):
    """The fields of `ActuatorNetwork`."""

    load_scale: list[Number]
    ripple_per_rad: list[list[Number]]
    frequencies: PackedArray
    phases: PackedArray
    weights: PackedArray

    def network(self, count: int) -> ActuatorNetwork:
        """Return the network of `count` joints, or raise `ValueError` if it is not one."""
        units = self.phases.shape[1:]
        members = self.weights.shape[:1]
        fits = (
            self.phases.shape == [count, *units]
            and len(units) == 1
            and self.frequencies.shape == [count, count + 2, *units]
            and self.weights.shape == [*members, count, *units, len(OUTPUTS)]
            and members != [0]
            and len(self.load_scale) == len(self.ripple_per_rad) == count
            and len({len(peaks) for peaks in self.ripple_per_rad}) == 1
            and min(self.load_scale) > 0
        )
        if not fits:
            raise ValueError(f"'twin.network' is not a network of {count} joints")
        return ActuatorNetwork(
            frequencies=self.frequencies.array(),
            phases=self.phases.array(),
            weights=self.weights.array(),
            load_scale=np.array(self.load_scale),
            ripple_per_rad=np.array(self.ripple_per_rad),
        )


class TwinRecord(StrictRecord):
    """A fitted twin. Each joint has one number for every field of `Joints`."""

    takes: Literal["positions", "torque"]
    joints: dict[str, dict[str, Number]]
    fitted_with: list[list[Number]]
    network: _Network | None = None

    def twin(self, joints: tuple[str, ...]) -> Twin:
        """Return the twin of these joints, or raise `ValueError` if it is not one."""
        if tuple(self.joints) != joints:
            raise ValueError("'twin.joints' should name the same joints as 'joints'")
        for joint, values in self.joints.items():
            self._require_mechanism(f"twin.joints.{joint}", values)
        if [len(row) for row in self.fitted_with] != [len(TERMS)] * len(joints):
            raise ValueError(f"'twin.fitted_with' should hold {len(TERMS)} values for each joint")
        columns = [[values[key] for values in self.joints.values()] for key in Joints._fields]
        network = self.network.network(len(joints)) if self.network else None
        return Twin(Joints(*np.array(columns)), network, np.array(self.fitted_with))

    def _require_mechanism(self, place: str, values: dict[str, float]) -> None:
        wrong_keys = values.keys() ^ set(Joints._fields)
        if wrong_keys:
            key = min(wrong_keys)
            cause = "is an unknown key" if key in values else "is missing"
            raise ValueError(f"'{place}.{key:.100}': {cause}")
        for key, value in values.items():
            if key in _POSITIVE and value <= 0:
                raise ValueError(f"'{place}.{key}': should be above zero")
            if key not in _SIGNED and value < 0:
                raise ValueError(f"'{place}.{key}': should not be negative")
        if (values["servo_kp"] > 0) != (self.takes == "positions"):
            raise ValueError(f"'{place}.servo_kp' does not suit a twin that takes {self.takes}")


def twin_fields(joints: tuple[str, ...], twin: Twin | None) -> dict[str, object] | None:
    """Return the fields of a `TwinRecord`, ready for validation."""
    if twin is None:
        return None
    rows = zip(joints, np.transpose(twin.joints).tolist(), strict=True)
    fields: dict[str, object] = {
        "takes": "positions" if twin.takes_positions else "torque",
        "joints": {joint: dict(zip(Joints._fields, row, strict=True)) for joint, row in rows},
        "fitted_with": twin.fitted_with.tolist(),
    }
    if twin.network is not None:
        fields["network"] = {
            "load_scale": twin.network.load_scale.tolist(),
            "ripple_per_rad": twin.network.ripple_per_rad.tolist(),
            "frequencies": PackedArray.of(twin.network.frequencies),
            "phases": PackedArray.of(twin.network.phases),
            "weights": PackedArray.of(twin.network.weights),
        }
    return fields
