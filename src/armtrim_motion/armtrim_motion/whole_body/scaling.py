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
from armtrim.errors import InputError, error_at, suggestion
from armtrim.robot.profile_file import ProfileSource
from armtrim_motion.whole_body.clip import MAX_DURATION_S, MAX_FRAMES, Clip
from armtrim_motion.whole_body.keypoints import (
    ARM,
    LEG,
    SIDES,
    Landmark,
    Mapping,
    Skeleton,
    find_sources,
)
from armtrim_motion.whole_body.person import Person, unit

# The parts that a task is done with count most. The others shape the pose.
_WEIGHTS = {"wrist": 1.0, "ankle": 1.0, "hand": 0.5}
_OTHER_WEIGHT = 0.7
_LIFT_DEG = 30  # A single arm points this far above level on average, or it would hit its table.
_BASE_SMOOTHING_S = 0.08  # The frame in which a floating base is solved follows the hips so.
# Percentiles of an ankle's heights: that of the floor, and the one below which the foot is flat.
_FLOOR_PERCENTILE = 10
_FLAT_PERCENTILE = 30

Limb = list[str]  # Three or four keypoints, from the trunk outward.
Tracks = dict[str, Array]  # Positions, (T, 3), by keypoint.


@dataclass(frozen=True, eq=False)
class Goals:
    """Where each of a robot's K keypoints should be in each frame.

    Attributes:
        time: Evenly spaced times, (T,).
        marks: Each keypoint's landmark on the robot.
        sources: The name of each keypoint's point in the clip.
        places: The goals, (T, K, 3): in the world, or for a fixed base in the root link's frame.
        weights: The keypoints' weights, (K,).
        carrier: The origins and rotations of a smooth frame near a floating base, or None if the
            base is fixed.
        notes: What was assumed or left out, for the user.
    """

    time: Array
    marks: dict[str, Landmark]
    sources: dict[str, str]
    places: Array
    weights: Array
    carrier: tuple[Array, Rotation] | None
    notes: list[str]

    def slowed(self, factor: float) -> "Goals":
        """Return goals that last `factor` times as long, at about the same frame rate."""
        count = round(factor * (len(self.time) - 1)) + 1
        if count > MAX_FRAMES or factor * self.time[-1] > MAX_DURATION_S:
            limits = f"{MAX_FRAMES} frames or {MAX_DURATION_S:g} s"
            raise InputError(f"slowed {factor:g} times, the clip is past the limit of {limits}")
        time = np.linspace(0, self.time[-1], count)
        places = resample(time, self.time, self.places.reshape(len(self.time), -1))
        carrier = None
        if self.carrier:
            origin, rotation = self.carrier
            carrier = (resample(time, self.time, origin), Slerp(self.time, rotation)(time))
        return replace(
            self, time=factor * time, places=places.reshape(count, -1, 3), carrier=carrier
        )


def goals_for(skeleton: Skeleton, clip: Clip, mapping: Mapping, file: ProfileSource) -> Goals:
    """Scale the person in a clip to a robot. `file` is the mapping's source, for errors."""
    marks = skeleton.landmarks(mapping, file)
    sources = find_sources(clip, mapping, file)
    arms = _shared_limbs(ARM, marks, sources, clip)
    legs = _shared_limbs(LEG, marks, sources, clip)
    if len(legs) < 2:
        legs = []
    limbs = arms + legs
    floating = bool(legs) if mapping.floating is None else mapping.floating
    if floating and not legs:
        raise file.error(["floating"], "a floating base needs two legs, in the robot and the clip")
    if not limbs:
        raise _no_limb_error(skeleton, marks, clip)

    needed = {name for limb in limbs for name in limb[:3]}
    person = Person(clip, sources, needed, mapping)
    for limb in limbs:
        if limb[-1] not in person.tracks:  # A hand or a toe was left out.
            limb.pop()

    carrier = None
    if legs:
        for leg in legs:
            _tilt_toe(leg, marks, person.tracks, mapping)
        tracks = person.tracks
        roots, carrier = _scale_trunk(skeleton, marks, person, legs, arms)
    else:
        tracks = _relative_to_chest(person, arms, marks, mapping)
        roots = {arm[0]: np.tile(marks[arm[0]].place, (len(tracks[arm[0]]), 1)) for arm in arms}

    places: Tracks = {}
    for limb in limbs:
        reach = mapping.reach if limb in arms else 1.0
        places |= _scale_limb(limb, roots[limb[0]], marks, tracks, reach)
    if carrier and not floating:
        origin, rotation = carrier
        places = {name: rotation.inv().apply(place - origin) for name, place in places.items()}

    names = [name for name in places if _weight(name, mapping) > 0]
    if not names:
        raise file.error(["keypoints"], "every keypoint has a weight of zero")
    return Goals(
        time=clip.even_time,
        marks={name: marks[name] for name in names},
        sources={name: sources[name] for name in names},
        places=np.stack([places[name] for name in names], axis=1),
        weights=np.array([_weight(name, mapping) for name in names]),
        carrier=carrier if floating else None,
        notes=person.notes,
    )


def _shared_limbs(
    parts: tuple[str, ...], marks: dict[str, Landmark], sources: dict[str, str], clip: Clip
) -> list[Limb]:
    """Return the arms, or the legs, that the robot and the clip both have."""
    limbs = []
    for side in SIDES:
        names = [f"{side}_{part}" for part in parts]
        on_robot = all(name in marks for name in names[:3])
        in_clip = any(name in sources for name in names[1:3])  # A hip or shoulder alone is no limb.
        if not (on_robot and in_clip):
            continue
        for name in names[:3]:
            if name not in sources:
                raise _missing_point_error(clip, name)
        limbs.append([name for name in names if name in marks and name in sources])
    return limbs


def _no_limb_error(skeleton: Skeleton, marks: dict[str, Landmark], clip: Clip) -> InputError:
    """Blame the clip if the robot has a limb, and otherwise the robot."""
    ends = [name for name in marks if name.endswith(("wrist", "ankle"))]
    if ends:
        return _missing_point_error(clip, ends[0])
    cause = "no arm is found in it; a --mapping can name a 'link' for each of"
    return error_at(skeleton.robot.source, None, f"{cause} right_shoulder, _elbow and _wrist")


def _missing_point_error(clip: Clip, keypoint: str) -> InputError:
    hint = suggestion(keypoint, clip.names)
    cause = f"has no point known as the {keypoint.replace('_', ' ')} ({hint:.300})"
    fix = f"keypoints: {{{keypoint}: {{source: NAME}}}}"
    return InputError(f"{clip.path}: {cause}; name it in a --mapping, as '{fix}'")


def _weight(name: str, mapping: Mapping) -> float:
    keypoint = mapping.keypoints.get(name)
    if keypoint is not None and keypoint.weight is not None:
        return keypoint.weight
    return _WEIGHTS.get(name.partition("_")[2], _OTHER_WEIGHT)


def _relative_to_chest(
    person: Person, arms: list[Limb], marks: dict[str, Landmark], mapping: Mapping
) -> Tracks:
    """Return the tracks in the chest's axes, turned as the mapping says or a single arm needs."""
    to_chest = person.chest().inv()
    angles = mapping.turn_deg or (0, 0, 0)
    single_arm = sum(f"{side}_shoulder" in marks for side in SIDES) == 1
    if mapping.turn_deg is None and single_arm:
        shoulder, _, wrist = arms[0][:3]
        arm = to_chest.apply(person.tracks[wrist] - person.tracks[shoulder])
        forward, _, up = arm.mean(axis=0)
        elevation_deg = round(float(np.degrees(np.arctan2(up, forward))))
        if elevation_deg < _LIFT_DEG:
            angles = (0, elevation_deg - _LIFT_DEG, 0)
            person.notes.append(f"The arm is lifted off its table, by 'turn_deg: {list(angles)}'.")
    rotation = Rotation.from_euler("xyz", angles, degrees=True) * to_chest
    return {name: rotation.apply(track) for name, track in person.tracks.items()}


def _length_ratio(limb: Limb, marks: dict[str, Landmark], tracks: Tracks) -> float:
    """Return the length of the robot's limb over that of the person's, up to the wrist or ankle."""
    robot = norm(np.diff([marks[name].place for name in limb[:3]], axis=0), axis=-1).sum()
    person = norm(np.diff([tracks[name] for name in limb[:3]], axis=0), axis=-1).sum(axis=0)
    return float(robot / np.median(person))


def _scale_limb(
    limb: Limb, root: Array, marks: dict[str, Landmark], tracks: Tracks, reach: float
) -> Tracks:
    """Return the goals of one limb, whose shoulder or hip is at `root`."""

    def bone(start: str, end: str) -> Array:
        """Return the robot's bone, pointing as the person's does."""
        return unit(tracks[end] - tracks[start]) * norm(marks[end].place - marks[start].place)

    shoulder, elbow, wrist = limb[:3]
    to_wrist = reach * _length_ratio(limb, marks, tracks) * (tracks[wrist] - tracks[shoulder])
    places = {shoulder: root, elbow: root + bone(shoulder, elbow), wrist: root + to_wrist}
    if len(limb) == 4:
        hand = limb[3]
        places[hand] = places[wrist] + bone(wrist, hand)
    return places


def _tilt_toe(leg: Limb, marks: dict[str, Landmark], tracks: Tracks, mapping: Mapping) -> None:
    """Mark the robot's toe at the slope that the person's flat foot has from ankle to toe."""
    if len(leg) < 4:
        return
    _, _, ankle, toe = leg
    if toe in mapping.keypoints and mapping.keypoints[toe].link:
        return
    heights = tracks[ankle][:, 2]
    flat = heights <= np.percentile(heights, _FLAT_PERCENTILE)
    rise = np.median(unit(tracks[toe] - tracks[ankle])[flat, 2])
    direction = np.array([np.sqrt(np.maximum(1 - rise**2, 0.0)), 0.0, rise])
    length = norm(marks[toe].place - marks[ankle].place)
    marks[toe] = Landmark(marks[toe].link, marks[ankle].place + length * direction)


def _scale_trunk(
    skeleton: Skeleton,
    marks: dict[str, Landmark],
    person: Person,
    legs: list[Limb],
    arms: list[Limb],
) -> tuple[Tracks, tuple[Array, Rotation]]:
    """Return the goals of the hips and shoulders, and a smooth frame near the root link's."""
    tracks = person.tracks
    pelvis = person.pelvis()
    chest = person.chest()
    scale = float(np.mean([_length_ratio(leg, marks, tracks) for leg in legs]))
    person.notes.append(f"One unit of the clip is {scale:.4g} m of the robot's travel.")

    # The point between the hips starts above the origin, and the soles stand on z = 0.
    hips = [leg[0] for leg in legs]
    ankles = [leg[2] for leg in legs]
    robot_centre = np.mean([marks[hip].place for hip in hips], axis=0)
    centre = scale * np.mean([tracks[hip] for hip in hips], axis=0)
    lower_ankle = scale * np.min([tracks[ankle][:, 2] for ankle in ankles], axis=0)
    ankle_height_m = marks[ankles[0]].place[2] - skeleton.sole_height()
    floor = np.percentile(lower_ankle, _FLOOR_PERCENTILE) - ankle_height_m
    centre -= np.array([centre[0, 0], centre[0, 1], floor])

    roots = {hip: centre + pelvis.apply(marks[hip].place - robot_centre) for hip in hips}
    for arm in arms:
        forward, sideways, up = marks[arm[0]].place - robot_centre
        neck = centre + up * person.spine() + chest.apply([forward, 0, 0])
        roots[arm[0]] = neck + chest.apply([0, sideways, 0])

    def smooth(track: Array) -> Array:
        return gaussian_filter1d(track, _BASE_SMOOTHING_S / person.step_s, axis=0, mode="nearest")

    rotation = person.pelvis(smooth)
    origin = smooth(centre) - rotation.apply(robot_centre)
    return roots, (origin, rotation)
