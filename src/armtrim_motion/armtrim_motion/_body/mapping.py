"""Which of a clip's points is which keypoint: by the usual names, or as a YAML file says."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field

from armtrim._errors import InputError, suggestion
from armtrim._robot.profile import Number, Section, Vector
from armtrim._robot.profile_file import ProfileSource, read_document
from armtrim_motion._body.clip import Clip

SIDES = ("left", "right")
# From the body outward. A limb needs its first three.
ARM, LEG = ("shoulder", "elbow", "wrist", "hand"), ("hip", "knee", "ankle", "toe")
LIMBS = [[f"{side}_{part}" for part in parts] for parts in (ARM, LEG) for side in SIDES]
KEYPOINTS = [name for limb in LIMBS for name in limb]
Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
UP_AXES = get_args(Axis)
# Skeletons name a joint after itself, or after the bone that starts there, so "shoulder" may be the
# collarbone and "leg" either half. The likeliest name comes first, and a point is taken only once.
_NAMES = {
    "elbow": "elbow forearm lowerarm lowarm radius",
    "shoulder": "upperarm uparm arm shldr humerus shoulder",
    "wrist": "wrist hand",
    "hand": "handmiddle1 middle1 middle01 mid1 fingers handindex1 index1 index hand handend",
    "knee": "knee lowerleg lowleg shin calf tibia leg",
    "hip": "upleg upperleg thigh femur leg hip",
    "ankle": "ankle foot",
    "toe": "toebase toe toe0 toes ball footindex bigtoe foot footend ankleend",
}


class Keypoint(Section):
    source: str | None = None
    link: str | None = None
    offset: Vector = (0.0, 0.0, 0.0)
    weight: Annotated[Number, Field(ge=0, le=10)] | None = None


class Mapping(Section):
    format: Literal[1] = 1
    up: Axis | None = None
    left_handed: bool = False
    floating: bool | None = None
    arm: Literal["left", "right"] = "right"
    reach: Annotated[Number, Field(ge=0.1, le=2)] = 1.0
    turn_deg: Vector | None = None
    keypoints: dict[str, Keypoint] = Field(default_factory=dict)


def read_mapping(path: Path | None) -> tuple[Mapping, ProfileSource]:
    if path is None:
        return Mapping(), ProfileSource(Path("the mapping"))
    mapping, source = read_document(path, Mapping, "mapping", "up: z")
    for name, keypoint in mapping.keypoints.items():
        if name not in KEYPOINTS:
            hint = suggestion(name, KEYPOINTS)
            raise source.error(["keypoints", name], f"unknown keypoint '{name}'; {hint}")
        if any(keypoint.offset) and not keypoint.link:
            raise source.error(["keypoints", name, "offset"], "an 'offset' needs a 'link'")
    return mapping, source


def sources_in(clip: Clip, mapping: Mapping, file: ProfileSource) -> dict[str, str]:
    """For each keypoint that the clip has, the name of its point."""
    found, lowered = {}, {name.lower(): name for name in clip.names}
    for name, keypoint in mapping.keypoints.items():
        if keypoint.source:
            if keypoint.source.lower() not in lowered:
                cause = f"'{keypoint.source}' is not in {clip.path.name}"
                hint = suggestion(keypoint.source, clip.names)
                raise file.error(["keypoints", name, "source"], f"{cause}; {hint}")
            found[name] = lowered[keypoint.source.lower()]
    # Every name may start with the rig's, such as "Bip01" or "Character1_".
    shared = len(list(takewhile(lambda row: len(set(row)) == 1, zip(*clip.names, strict=False))))
    plain = {_plain(name[cut:]): name for cut in (shared, 0) for name in clip.names[::-1]}
    for side in SIDES:
        for part, names in _NAMES.items():
            forms = [f for n in names.split() for s in (side, side[0]) for f in (s + n, n + s)]
            free = [plain[f] for f in forms if f in plain and plain[f] not in found.values()]
            if free:
                found.setdefault(f"{side}_{part}", free[0])
    return found


def lacking(clip: Clip, keypoint: str) -> InputError:
    hint = suggestion(keypoint, clip.names).replace("valid:", "it has")
    cause = f"has no point known as the {keypoint.replace('_', ' ')} ({hint:.300})"
    fix = f"keypoints: {{{keypoint}: {{source: NAME}}}}"
    return InputError(f"{clip.path}: {cause}; name it in a --mapping, as '{fix}'")


def _plain(name: str) -> str:
    """Without a namespace, as in "mixamorig:LeftArm", and without case or punctuation."""
    return re.sub(r"[^a-z0-9]", "", re.split(r"[:|]", name)[-1].lower())
