"""Reading human motion, and turning it into a robot's goals. Nothing here needs a kernel."""

import contextlib
from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from scipy.spatial.transform import Rotation

from armtrim import InputError, load_robot
from armtrim_motion.whole_body.clip import Clip
from armtrim_motion.whole_body.keypoints import Mapping, Skeleton, find_sources, read_mapping
from armtrim_motion.whole_body.retargeting import read_clip
from armtrim_motion.whole_body.scaling import goals_for
from body_support import write_humanoid, write_keypoints, write_person
from support import edit

_, NO_FILE = read_mapping(None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("clips")


@pytest.fixture(scope="module")
def clip(folder):
    return read_clip(write_person(folder, 1.0))


@pytest.fixture(scope="module")
def doll(folder):
    return Skeleton(load_robot(write_humanoid(folder)))


def goals_of(skeleton, clip, **mapping):
    return goals_for(skeleton, clip, Mapping(**mapping), NO_FILE)


@given(st.integers(0, 2**32), st.sampled_from(["\n", "\r\n", " "]))
def test_any_skeleton_is_placed_as_by_pinocchios_transforms(folder, seed, between):
    random, columns, expected = np.random.default_rng(seed), [], {}

    def joint(above, depth):
        name, offset = f"bone {len(expected)}", random.normal(size=3)
        channels = [
            f"{axis}rotation" for axis in random.permutation(list("XYZ"))[: random.integers(4)]
        ]
        moves = not depth or random.random() < 0.3
        channels = random.permutation(channels + [f"{axis}position" for axis in "XYZ"] * moves)
        shift, turn = offset.copy(), np.eye(3)
        for channel in channels:
            columns.append(value := random.uniform(-400, 400))
            if channel.endswith("position"):
                shift["XYZ".index(channel[0])] = value
            else:
                turn = turn @ pin.rpy.rotate(channel[0].lower(), np.radians(value))
        pose = above * pin.SE3(turn, shift)
        expected[name] = pose.translation
        lines = [f"{'JOINT' if depth else 'ROOT'} {name}", "{", "OFFSET {} {} {}".format(*offset)]
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        for _ in range(count := random.integers(3) * (depth < 4)):
            lines += joint(pose, depth + 1)
        if not count:
            expected[f"{name}_End"] = pose.act(np.array([1.0, 2, 3]))
            lines += ["End Site", "{", "OFFSET 1 2 3", "}"]
        return [*lines, "}"]

    tree, row = between.join(joint(pin.SE3.Identity(), 0)), " ".join(map(str, columns))
    text = f"HIERARCHY\n{tree}\nMOTION\nFrames: 2\nFrame Time: 0.02\n{row}\n{row}"
    (folder / "any.bvh").write_bytes(text.encode())
    found = read_clip(folder / "any.bvh")
    assert found.names == tuple(expected)
    np.testing.assert_allclose(found.points[1], list(expected.values()), atol=1e-9)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["", "{", "}", "\n", "nan", "1e999", "JOINT", "End", "-", "é"]),
)
def test_a_damaged_file_is_read_or_refused(folder, clip, seed, word):
    random, words = np.random.default_rng(seed), clip.path.read_text().split(" ")
    first = random.integers(300)
    words[first : first + random.integers(4)] = [word]
    (folder / "damaged.bvh").write_text(" ".join(words))
    with contextlib.suppress(InputError):
        assert np.isfinite(read_clip(folder / "damaged.bvh").points).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 12", "Frames: 13", "ends after 12 of the 13 frames"),
        ("Frames: 12", "Frames: 11", "has more than the 11 frames"),
        ("Frames: 12", "Frames: 99999999", "should have 2 to 100000"),
        ("0.01666667", "16.7", "Is time in seconds"),
        ("95.0000", "", r":\d+: has 56 numbers; expected 57"),
        ("95.0000", "nan", "not finite"),
        ("95.0000", "tall", "is not a number: .*tall"),
        ("Xrotation", "Xrotaton", ":5: unknown channel 'Xrotaton'; did you mean 'Xrotation'"),
        ("CHANNELS 6", "CHANNELS 5", ":5: CHANNELS should have a count"),
        ("OFFSET 0 -44 0\n", "", "'LeftLeg' has no OFFSET"),
        ("}\n", "", "'MOTION' in 'Hips', which is not closed"),
        ("MOTION", "ROOT Other", "second ROOT"),
    ],
)
def test_bad_bvh_gets_its_line_and_cause(tmp_path, old, new, message):
    edit(path := write_person(tmp_path, 0.2), old, new)
    with pytest.raises(InputError, match=message):
        read_clip(path)


def test_the_recorded_clip_is_a_person_with_a_rest_pose_in_front(data, doll):
    goals = goals_of(doll, read_clip(data / "motion" / "01_01.bvh"))
    assert (goals.places.shape, goals.sources["left_shoulder"]) == ((2752, 14, 3), "LeftArm")
    assert norm(np.diff(goals.places, axis=0), axis=2).max() < 0.1


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("mixamorig:{Side}{}", "Arm ForeArm Hand UpLeg Leg Foot ToeBase Shoulder"),
        ("Bip01 {S} {}", "UpperArm Forearm Hand Thigh Calf Foot Toe0 Clavicle"),
        ("{}_{s}", "upperarm lowerarm hand thigh calf foot ball clavicle"),
        ("{s}{}", "Shldr ForeArm Hand Thigh Shin Foot Toe Collar"),
        ("{side}_{}", "shoulder elbow wrist hip knee ankle foot collar"),
        ("{}{Side}", "Shoulder Elbow Wrist Hip Knee Ankle Foot Clavicle"),
        ("{s}{}", "humerus radius wrist femur tibia foot toes hipjoint"),
        ("{Side}{}", "Arm ForeArm Hand Leg Shin Foot ToeBase Shoulder"),
    ],
)
def test_the_usual_names_are_known(clip, form, names):
    parts, expected, decoys = ["shoulder", "elbow", "wrist", "hip", "knee", "ankle", "toe"], {}, []
    for side in ("left", "right"):
        words = {"side": side, "Side": side.title(), "s": side[0], "S": side[0].upper()}
        *spelt, decoy = (form.format(name, **words) for name in names.split())
        expected |= {f"{side}_{part}": name for part, name in zip(parts, spelt, strict=True)}
        decoys.append(decoy)
    assert (
        find_sources(replace(clip, names=(*decoys, *expected.values())), Mapping(), NO_FILE)
        == expected
    )


def test_limbs_are_found_by_shape(doll):
    marks = doll.landmarks(Mapping(), NO_FILE)
    left = [
        marks[f"left_{part}"].place
        for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    ]
    heights = [0.42, 0.16, -0.08, -0.1, -0.46, -0.8]
    np.testing.assert_allclose(
        left, np.c_[np.zeros(6), np.repeat([0.17, 0.08], 3), heights], atol=1e-12
    )
    assert (marks["right_toe"].link, doll.sole_height()) == ("foot_-1", pytest.approx(-0.87))
    for name, wrist in (("ur5e", "wrist_1"), ("fr3", "wrist_2"), ("so101", "wrist")):
        marks = Skeleton(load_robot(name)).landmarks(Mapping(arm="left"), NO_FILE)
        assert (marks["left_elbow"].link, marks["left_wrist"].link) == ("forearm", wrist)


def test_goals_have_the_robots_size_and_stand_on_the_floor(doll, clip):
    goals = goals_of(doll, clip)
    at = dict(zip(goals.marks, goals.places.swapaxes(0, 1), strict=True))
    np.testing.assert_allclose(norm(at["left_knee"] - at["left_hip"], axis=1), 0.36)
    np.testing.assert_allclose(
        at["left_shoulder"] - at["right_shoulder"] - [0, 0.34, 0], 0, atol=1e-9
    )
    np.testing.assert_allclose(
        at["left_hip"][-1, :2], [0.6 * clip.time[-1] * 70 / 86, 0.08], atol=1e-6
    )
    assert at["left_ankle"][:, 2].min() == pytest.approx(0.07, abs=0.005)


@pytest.mark.parametrize("turn", [(0, 0, 0), (90, 0, 0), (-90, 0, 40), (0, 0, 90)])
def test_the_unit_and_the_axes_do_not_matter(tmp_path, doll, clip, turn):
    points = 0.01 * clip.points @ Rotation.from_euler("xyz", turn, degrees=True).as_matrix().T + 3
    again = read_clip(write_keypoints(tmp_path / "k.csv", clip.time + 50, clip.names, points))
    np.testing.assert_allclose(goals_of(doll, again).places, goals_of(doll, clip).places, atol=1e-5)


def test_mirrored_axes_are_noticed(doll, clip):
    mirrored = replace(clip, points=clip.points * [1, 1, -1])
    with pytest.raises(InputError, match=r"legs point backward.*left_handed: true"):
        goals_of(doll, mirrored)
    found = goals_of(doll, mirrored, left_handed=True).places
    np.testing.assert_allclose(found, goals_of(doll, clip).places, atol=1e-9)


def test_short_gaps_are_bridged_and_long_ones_refused(tmp_path, doll, clip):
    points, kept = clip.points.copy(), np.delete(np.arange(60), [7, 8])
    hand = points[:, clip.names.index("LeftHand")]
    hand[20:22], hand[40] = np.nan, 0.0
    path = write_keypoints(tmp_path / "k.csv", clip.time[kept], clip.names, points[kept])
    np.testing.assert_allclose(
        goals_of(doll, read_clip(path)).places, goals_of(doll, clip).places, atol=0.02
    )
    hand[10:50] = np.nan
    with pytest.raises(InputError, match=r"k.csv:11: 'LeftHand' is missing for 0.68 s"):
        goals_of(doll, read_clip(write_keypoints(path, clip.time, clip.names, points)))


def test_a_hand_that_is_lost_or_has_no_length_is_done_without(doll, clip):
    points, at = clip.points.copy(), clip.names.index
    points[:, at("LeftHand_End")], points[:, at("RightToeBase")] = (
        np.nan,
        points[:, at("RightFoot")],
    )
    goals = goals_of(doll, replace(clip, points=points))
    assert ("right_toe" in goals.marks, "left_toe" in goals.marks) == (False, True)
    assert "'LeftHand_End' has long gaps, so it is not used." in goals.notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Hips.z", "Hips.w", "has no column 'hips.z'"),
        ("time", "frame", "neither BVH, nor CSV with a 'time' column"),
        ("time", "time [days]", "'days' is not a unit of time"),
        ("Hips.x,Hips.y", "Hips.x [m],Hips.y [mm]", "mixes the units m and mm"),
        ("\n0.0333333", "\n0.0", ":4: 'time' should be later"),
        ("\n0.9833335", "\n9", ":61: 'time' jumps by 8.03 s"),
        (",95.0000000", ",tall", ":2: 'hips.y' is not a number"),
        (
            "LeftHand.x,LeftHand.y,LeftHand.z",
            "Paw.x,Paw.y,Paw.z",
            "no point known as the left wrist",
        ),
    ],
)
def test_bad_keypoints_get_their_cause(tmp_path, doll, clip, old, new, message):
    edit(path := write_keypoints(tmp_path / "k.csv", clip.time, clip.names, clip.points), old, new)
    with pytest.raises(InputError, match=message):
        goals_of(doll, read_clip(path))


def test_one_arm_alone_needs_to_be_told_which_way_is_up(clip):
    names, arm = ("RightArm", "RightForeArm", "RightHand"), Skeleton(load_robot("fr3"))
    points = clip.points[:, [clip.names.index(name) for name in names]]
    alone = Clip(clip.path, names, clip.time, points, clip.lines)
    with pytest.raises(InputError, match="--up"):
        goals_of(arm, alone)
    shoulder, elbow, _ = goals_of(arm, alone, up="y", turn_deg=(0, 0, 0)).places[30]
    assert elbow[2] - shoulder[2] < -0.3
    shoulder, _, wrist = goals_of(arm, alone, up="y").places.mean(axis=0)
    assert np.arctan2(*(wrist - shoulder)[[2, 0]]) == pytest.approx(np.radians(30), abs=0.01)
    shoulder, elbow, _ = goals_of(arm, alone, up="y", turn_deg=(0, -90, 0)).places[30]
    assert elbow[0] - shoulder[0] > 0.3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keypoints:\n  left_rist: {weight: 2}", ":2: unknown keypoint.*'left_wrist'"),
        ("keypoints:\n  left_wrist: {source: LeftHnd}", ":2: .*did you mean 'LeftHand'"),
        ("keypoints:\n  left_wrist: {link: palm1}", ":2: unknown link.*'palm_1'"),
        ("keypoints:\n  left_wrist: {sorce: LeftHand}", ":2: .*did you mean 'source'"),
        ("keypoints:\n  left_wrist: {offset: [0, 0, 1]}", "needs a 'link'"),
        ("up: w", ":1: .*'up'"),
    ],
)
def test_a_bad_mapping_gets_its_line(tmp_path, doll, clip, text, message):
    (tmp_path / "map.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        goals_for(doll, clip, *read_mapping(tmp_path / "map.yaml"))


def test_a_mapping_overrides(doll, clip):
    wrist = {"source": "lefthand_end", "link": "palm_1", "offset": (0, 0, -0.1), "weight": 3}
    goals = goals_of(
        doll, clip, floating=False, keypoints={"left_wrist": wrist, "left_knee": {"weight": 0}}
    )
    assert (goals.sources["left_wrist"], goals.weights[2], goals.carrier) == (
        "LeftHand_End",
        3,
        None,
    )
    assert "left_knee" not in goals.marks
    np.testing.assert_allclose(goals.marks["left_wrist"].place, [0, 0.17, -0.18])
    np.testing.assert_allclose(goals.places[:, 0] - [0, 0.17, 0.42], 0, atol=0.04)
