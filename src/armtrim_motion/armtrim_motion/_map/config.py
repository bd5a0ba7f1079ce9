"""The file that lists an arm's cameras, and says how their map is kept."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from armtrim._errors import InputError, suggestion
from armtrim._robot.profile import NonNegative, Number, Positive, RosName, Section, Share, Vector
from armtrim._robot.profile_file import read_document
from armtrim._robot.robot import Robot
from armtrim_motion._map.grid import grid_of

MAX_CAMERAS = 8  # as many looks as free space outlasts, at the default view decay


class Camera(Section):
    """With neither `position` nor `pose`, it stands at its images' frame."""

    depth: RosName
    info: RosName | None = None
    link: str | None = None  # that carries it
    position: Vector | None = None  # of the optical frame, in that link's
    orientation: tuple[Number, Number, Number, Number] | None = None
    pose: RosName | None = None  # a topic
    infinity_clears: bool = False

    @property
    def rectified(self) -> bool:
        return any(word.startswith("rect") for word in self.depth.replace("/", "_").split("_"))

    @property
    def info_topic(self) -> str:
        folder, slash, _ = self.depth.rpartition("/")
        return self.info or f"{folder}{slash}camera_info"


class Workspace(Section):
    lower: Vector
    upper: Vector


class Config(Section):
    format: Literal[1] = 1
    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=MAX_CAMERAS)]
    workspace: Workspace | None = None
    voxel_m: Positive = 0.02
    field_m: Positive | None = None
    rate_hz: Annotated[Number, Field(ge=1, le=100)] = 10.0
    view_decay: Share = 0.5
    half_life_s: Annotated[Number, Field(ge=0.25)] | None = None  # so surfaces outlast a map
    shadow_m: NonNegative = 0.5
    mask_margin_m: Share = 0.03


def read_config(path: Path, robot: Robot | None) -> Config:
    config, source = read_document(path, Config, "list of cameras", "cameras: [{depth: topic}]")
    links = [link.name for link in robot._links] if robot else []
    for number, camera in enumerate(config.cameras):
        if fault := _fault(camera, links):
            raise source.error(["cameras", number], fault)
        if camera.depth in [other.depth for other in config.cameras[:number]]:
            raise source.error(["cameras", number], f"'{camera.depth}' appears twice")
    box = config.workspace or Workspace(lower=(0, 0, 0), upper=(1e-3, 1e-3, 1e-3))
    try:
        grid_of(box.lower, box.upper, config.voxel_m, config.field_m)
    except InputError as error:
        raise source.error(["workspace"], str(error)) from None
    return config


def _fault(camera: Camera, links: list[str]) -> str | None:
    if (camera.position is None) != (camera.orientation is None):
        return "'position' and 'orientation' go together"
    if camera.position and camera.pose:
        return "a camera has a 'position' or a 'pose' topic, not both"
    if camera.link and not camera.position:
        return "'link' needs 'position' and 'orientation'"
    if camera.orientation and abs((length := np.linalg.norm(camera.orientation)) - 1) > 0.02:
        return f"'orientation' is x, y, z, w, and has length {length:.3g}; it should be 1"
    if camera.link and links and camera.link not in links:
        return f"unknown link '{camera.link:.60}'; {suggestion(camera.link, links)}"
    return None
