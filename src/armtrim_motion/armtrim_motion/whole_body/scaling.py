"""From a person's keypoints to goals for a robot of other proportions.

Each limb hangs from the robot's own shoulder or hip. Its wrist or ankle follows the person's,
scaled by the ratio of the limbs' lengths, and its other bones point the way that the person's do.
Only ratios count, so the clip's unit does not matter.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.linalg import norm
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from armtrim.arrays import Array, resample
from armtrim.errors import InputError, error_at
from armtrim.robot.profile_file import ProfileSource
from armtrim_motion.whole_body.keypoints import (
    ARM,
    LEG,
    SIDES,
    Landmark,
    Mapping,
    Person,
    Skeleton,
    lacking,
    sources_in,
    unit,
)
from armtrim_motion.whole_body.mocap import MAX_DURATION_S, MAX_FRAMES, Clip

# What a task is done with counts most. The others shape the pose.
_WEIGHTS = {"wrist": 1.0, "ankle": 1.0, "hand": 0.5}
_OTHER_WEIGHT = 0.7
_LIFTED_DEG = 30  # above level, on average: a single arm would hang through its table
_STEADY_S = 0.08  # the frame in which a floating base is solved follows the hips this smoothly
_FLOOR_PERCENTILE, _FLAT_PERCENTILE = 10, 30  # of an ankle's heights


@dataclass(frozen=True, eq=False)
class Goals:
    time: Array  # (T,), evenly spaced
    marks: dict[str, Landmark]  # K of them, by keypoint
    sources: dict[str, str]
    places: Array  # (T, K, 3): in the world, or for a fixed base in the root link's frame
    weights: Array  # (K,)
    carrier: tuple[Array, Rotation] | None  # about where a floating base is, in each frame
    notes: list[str]

    def slowed(self, factor: float) -> "Goals":
        """Lasting `factor` times as long, at about the same frame rate."""
        count, duration_s = round(factor * (len(self.time) - 1)) + 1, factor * self.time[-1]
        if count > MAX_FRAMES or duration_s > MAX_DURATION_S:
            limits = f"{MAX_FRAMES} frames or {MAX_DURATION_S:g} s"
            raise InputError(f"slowed {factor:g} times, the clip is past the limit of {limits}")
        then, carrier = np.linspace(0, self.time[-1], count), self.carrier
        places = resample(then, self.time, self.places.reshape(len(self.time), -1))
        if carrier:
            carrier = resample(then, self.time, carrier[0]), Slerp(self.time, carrier[1])(then)
        return replace(
            self, time=factor * then, places=places.reshape(count, -1, 3), carrier=carrier
        )


def goals_for(skeleton: Skeleton, clip: Clip, mapping: Mapping, file: ProfileSource) -> Goals:
    marks, sources = skeleton.landmarks(mapping, file), sources_in(clip, mapping, file)
    arms, legs = (_limbs(parts, marks, sources, clip) for parts in (ARM, LEG))
    floating = len(legs) == 2 if mapping.floating is None else mapping.floating
    if floating and len(legs) < 2:
        raise file.error(["floating"], "a floating base needs two legs, in the robot and the clip")
    if not arms + legs:
        for name in (name for name in marks if name.endswith(("wrist", "ankle"))):
            raise lacking(clip, name)
        cause = "no arm is found in it; a --mapping can name a 'link' for each of"
        raise error_at(skeleton.robot.source, None, f"{cause} right_shoulder, _elbow and _wrist")
    person = Person(clip, sources, {name for limb in arms + legs for name in limb[:3]}, mapping)
    for limb in arms + legs:
        limb[3:] = [tip for tip in limb[3:] if tip in person.tracks]
    tracks, notes, carrier = person.tracks, person.notes, None
    for limb in legs:
        _tilt_toe(limb, marks, tracks, mapping)
    if legs:
        roots, carrier, scale = _trunk(skeleton, marks, person, legs, arms)
        notes.append(f"One unit of the clip is {scale:.4g} m of the robot's travel.")
    else:
        roots = {limb[0]: marks[limb[0]].place + 0 * tracks[limb[0]] for limb in arms}
        to_chest, angles = person.chest().inv(), mapping.turn_deg or (0, 0, 0)
        if mapping.turn_deg is None and sum(f"{side}_shoulder" in marks for side in SIDES) == 1:
            angles = _lift(to_chest.apply(tracks[arms[0][2]] - tracks[arms[0][0]]))
            notes += [f"The arm is lifted off its table, by 'turn_deg: {list(angles)}'."] * any(
                angles
            )
        turn = Rotation.from_euler("xyz", angles, degrees=True) * to_chest
        tracks = {name: turn.apply(track) for name, track in tracks.items()}
    places: dict[str, Array] = {}
    for limb in arms + legs:
        places |= _limb(limb, roots[limb[0]], marks, tracks, mapping.reach if limb in arms else 1.0)
    if carrier and not floating:
        places = {k: carrier[1].inv().apply(v - carrier[0]) for k, v in places.items()}
    weights = {name: _weight(name, mapping) for name in places}
    if not (names := [name for name in places if weights[name]]):
        raise file.error(["keypoints"], "every keypoint has a weight of zero")
    return Goals(
        clip.even_time,
        {name: marks[name] for name in names},
        {name: sources[name] for name in names},
        np.stack([places[name] for name in names], axis=1),
        np.array([weights[name] for name in names]),
        carrier if floating else None,
        notes,
    )


def _limbs(
    parts: tuple[str, ...], marks: dict[str, Landmark], sources: dict[str, str], clip: Clip
) -> list[list[str]]:
    """Those that the robot and the clip both have. A hip or a shoulder alone is no limb."""
    limbs = []
    for names in ([f"{side}_{part}" for part in parts] for side in SIDES):
        if set(names[:3]) <= set(marks) and set(names[1:3]) & set(sources):
            for name in (name for name in names[:3] if name not in sources):
                raise lacking(clip, name)
            limbs.append([name for name in names if name in marks and name in sources])
    return limbs if parts is ARM or len(limbs) == 2 else []


def _lift(arm: Array) -> tuple[int, int, int]:
    """The roll, pitch and yaw that raise an arm, (T, 3) from shoulder to wrist, if it is low."""
    forward, _, up = arm.mean(axis=0)
    return 0, min(round(float(np.degrees(np.arctan2(up, forward)))) - _LIFTED_DEG, 0), 0


def _weight(name: str, mapping: Mapping) -> float:
    stated = mapping.keypoints[name].weight if name in mapping.keypoints else None
    return _WEIGHTS.get(name.partition("_")[2], _OTHER_WEIGHT) if stated is None else stated


def _ratio(limb: list[str], marks: dict[str, Landmark], tracks: dict[str, Array]) -> float:
    ours = norm(np.diff([marks[name].place for name in limb[:3]], axis=0), axis=-1).sum()
    theirs = norm(np.diff([tracks[name] for name in limb[:3]], axis=0), axis=-1).sum(axis=0)
    return float(ours / np.median(theirs))


def _limb(
    limb: list[str], root: Array, marks: dict[str, Landmark], tracks: dict[str, Array], reach: float
) -> dict[str, Array]:
    def along(start: str, end: str) -> Array:
        return unit(tracks[end] - tracks[start]) * norm(marks[end].place - marks[start].place)

    first, middle, end, *tips = limb
    way = reach * _ratio(limb, marks, tracks) * (tracks[end] - tracks[first])
    places = {first: root, middle: root + along(first, middle), end: root + way}
    return places | {tip: places[end] + along(end, tip) for tip in tips}


def _tilt_toe(
    leg: list[str], marks: dict[str, Landmark], tracks: dict[str, Array], mapping: Mapping
) -> None:
    """A flat foot slopes down from ankle to toe. The robot's toe is marked at the same slope."""
    if len(leg) < 4 or (leg[3] in mapping.keypoints and mapping.keypoints[leg[3]].link):
        return
    ankle, toe = tracks[leg[2]], marks[leg[3]]
    flat = ankle[:, 2] <= np.percentile(ankle[:, 2], _FLAT_PERCENTILE)
    rise, start = np.median(unit(tracks[leg[3]] - ankle)[flat, 2]), marks[leg[2]].place
    way = np.array([np.sqrt(np.maximum(1 - rise**2, 0.0)), 0.0, rise])
    marks[leg[3]] = Landmark(toe.link, start + norm(toe.place - start) * way)


def _trunk(
    skeleton: Skeleton,
    marks: dict[str, Landmark],
    person: Person,
    legs: list[list[str]],
    arms: list[list[str]],
) -> tuple[dict[str, Array], tuple[Array, Rotation], float]:
    """The hips and shoulders, a frame near the root link's, and the scale of its travel."""
    tracks, pelvis, chest = person.tracks, person.pelvis(), person.chest()
    scale = float(np.mean([_ratio(leg, marks, tracks) for leg in legs]))
    ours = np.mean([marks[leg[0]].place for leg in legs], axis=0)
    middle = scale * np.mean([tracks[leg[0]] for leg in legs], axis=0)
    lowest = scale * np.min([tracks[leg[2]][:, 2] for leg in legs], axis=0)
    ankle_m = marks[legs[0][2]].place[2] - skeleton.sole_height()
    middle -= [*middle[0, :2], np.percentile(lowest, _FLOOR_PERCENTILE) - ankle_m]
    roots = {leg[0]: middle + pelvis.apply(marks[leg[0]].place - ours) for leg in legs}
    for shoulder, *_ in arms:
        forward, aside, up = marks[shoulder].place - ours
        neck = middle + up * person.spine() + chest.apply([forward, 0, 0])
        roots[shoulder] = neck + chest.apply([0, aside, 0])
    frames = _STEADY_S / person.step_s
    turn = person.pelvis(lambda track: gaussian_filter1d(track, frames, axis=0, mode="nearest"))
    origin = gaussian_filter1d(middle, frames, axis=0, mode="nearest") - turn.apply(ours)
    return roots, (origin, turn), scale
