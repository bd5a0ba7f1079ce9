"""A made-up humanoid of 31 joints, and a made-up person who moves in ways that it cannot."""

import numpy as np

from armtrim_bench.support.body_judge import Judge

TOOLS = ["palm_1", "palm_-1", "foot_1", "foot_-1"]  # the names hint at no side and no joint
_AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}


def _shape(geometry, x=0.0, z=0.0):
    return f'<collision><origin xyz="{x} 0 {z}"/><geometry><{geometry}/></geometry></collision>'


def _beads(radius, *depths):
    return "".join(_shape(f'sphere radius="{radius}"', z=-depth) for depth in depths)


def write_humanoid(folder, legs=True):
    """Its upper arms hang 5 mm from its chest, which is less than fitted spheres stand proud."""
    parts = [f'<link name="root">{_beads(0.09, 0)}</link>']

    def add(parent, axis, place=(0, 0, 0), limits=(-2.0, 2.0), shapes="", name=None):
        name = name or f"part{len(parts)}"
        parts.append(
            f'<link name="{name}">{shapes}</link><joint name="j{len(parts)}" type="revolute">'
            f'<parent link="{parent}"/><child link="{name}"/><axis xyz="{_AXES[axis]}"/>'
            f'<origin xyz="{" ".join(map(str, place))}"/>'
            f'<limit lower="{limits[0]}" upper="{limits[1]}" effort="50" velocity="6"/></joint>'
        )
        return name

    waist = add(add("root", "z", (0, 0, 0.1), (-1, 1)), "x", limits=(-0.3, 0.3))
    chest = add(
        waist, "y", (0, 0, 0), (-0.3, 0.8), _shape('box size="0.16 0.26 0.3"', z=0.2), "chest"
    )
    add(add(chest, "z", (0, 0, 0.4)), "y", limits=(-0.5, 0.5), shapes=_beads(0.07, -0.08))
    for side in (1, -1):
        tip = add(
            add(chest, "y", (0, 0.17 * side, 0.32), (-3, 1.5)),
            "x",
            limits=sorted([-0.5 * side, 2.5 * side]),
        )
        tip = add(
            tip,
            "z",
            shapes=_shape('cylinder length="0.18" radius="0.035"', z=-0.12),
            name=f"upper_{side}",
        )
        tip = add(tip, "y", (0, 0, -0.26), (-2.4, 0.05), _beads(0.03, 0.05, 0.1, 0.15, 0.19))
        tip = add(add(tip, "z", (0, 0, -0.24)), "x", limits=(-1, 1))
        add(tip, "y", limits=(-1, 1), shapes=_beads(0.03, 0.05, 0.09), name=f"palm_{side}")
    for side in (1, -1) * legs:
        tip = add(add("root", "z", (0, 0.08 * side, -0.1), (-1, 1)), "x", limits=(-0.7, 0.7))
        tip = add(tip, "y", limits=(-2, 0.7), shapes=_beads(0.05, 0.1, 0.17, 0.24, 0.3))
        tip = add(tip, "y", (0, 0, -0.36), (-0.05, 2.3), _beads(0.045, 0.06, 0.13, 0.2, 0.27))
        sole = "".join(_shape('sphere radius="0.03"', x, -0.04) for x in (-0.02, 0.04, 0.1))
        add(
            add(tip, "y", (0, 0, -0.34), (-1, 1)),
            "x",
            limits=(-0.5, 0.5),
            shapes=sole,
            name=f"foot_{side}",
        )
    (folder / "humanoid.urdf").write_text("\n".join(['<robot name="doll">', *parts, "</robot>"]))
    return folder / "humanoid.urdf"


def judge_of(robot, floating):
    return Judge(robot.source, None, robot.joints, floating)


def write_person(folder, seconds=2.0, flip=False):
    """BVH in centimetres with y up. It walks along z, and folds its forearms through each other
    and its chest. With `flip` it also turns a somersault."""
    time = np.arange(round(60 * seconds)) / 60
    beat, fold = np.sin(2 * np.pi * time), np.sin(np.pi * time / seconds) ** 2
    columns = [0 * time, 95 + 0 * time, 60 * time]

    def joint(name, offset, *children, x=0.0, y=0.0, z=0.0):
        def text():
            columns.extend(angle + 0 * time for angle in (z, x, y))
            inside = "\n".join(child() for child in children) or "End Site\n{\nOFFSET 0 -3 4\n}"
            channels = "CHANNELS 3 Zrotation Xrotation Yrotation"
            return f"JOINT {name}\n{{\nOFFSET {offset}\n{channels}\n{inside}\n}}"

        return text

    legs, arms = [], []
    for side, sign in (("Left", 1), ("Right", -1)):
        foot = joint(f"{side}Foot", "0 -42 0", joint(f"{side}ToeBase", "0 -6 14"), x=-10)
        shin = joint(f"{side}Leg", "0 -44 0", foot, x=25 + 15 * sign * beat)
        legs.append(joint(f"{side}UpLeg", f"{9 * sign} -4 0", shin, x=-15 + 20 * sign * beat))
        forearm = joint(
            f"{side}ForeArm", "0 -29 0", joint(f"{side}Hand", "0 -26 0"), x=-20 - 75 * fold
        )
        upper = joint(
            f"{side}Arm", f"{14 * sign} 0 0", forearm, z=12 * sign * (1 - fold), y=-85 * sign * fold
        )
        arms.append(joint(f"{side}Shoulder", f"{4 * sign} 42 0", upper))
    hips = joint(
        "Hips", "0 0 0", *legs, joint("Spine", "0 5 0", *arms), x=flip * 360 * time / seconds
    )()
    root = hips.replace("JOINT", "ROOT", 1).replace("3 Z", "6 Xposition Yposition Zposition Z", 1)
    rows = [" ".join(f"{value:.4f}" for value in row) for row in np.transpose(columns)]
    head = f"HIERARCHY\n{root}\nMOTION\nFrames: {len(time)}\nFrame Time: 0.01666667"
    (folder / "person.bvh").write_text("\n".join([head, *rows, ""]))
    return folder / "person.bvh"


def write_keypoints(path, time, names, points):
    header = ",".join(["time", *(f"{name}.{axis}" for name in names for axis in "xyz")])
    rows = np.c_[time, points.reshape(len(time), -1)]
    np.savetxt(path, rows, "%.7f", ",", header=header, comments="")
    return path
