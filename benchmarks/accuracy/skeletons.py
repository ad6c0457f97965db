"""MSR Action3D's skeletons, and cameras to look at them with."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

# Degrees around the upright axis, and above the floor.
CAMERAS = {"front": (0, 0), "45°": (45, 10), "side": (90, 0), "behind": (150, 20), "top": (20, 80)}
DISTANCE = 4.0  # In body heights.
# The joints of each arm, the trunk, and the legs; and the hip's.
PARTS = "[[0,7,9,11],[1,8,10,12],[2,3,19],[4,5,13,14,15,16,17,18]]"
HIP = 6


class Clip(NamedTuple):
    name: str
    action: int
    subject: int
    joints: np.ndarray


def read_clips(data: Path) -> list[Clip]:
    """Clips' tracked frames, if they have any, about the hip's mean place and in body heights."""
    clips = []
    with np.load(data / "skeletons" / "msr_action3d.npz") as stored:
        for name in sorted(stored):
            if len(joints := stored[name][stored[name].any((1, 2))]) > 1:
                joints = (joints - joints[:, HIP].mean(0)) / np.median(
                    np.ptp(joints[..., 1], axis=1)
                )
                clips.append(Clip(name, int(name[1:3]) - 1, int(name[5:7]), joints.astype("f")))
    return clips


def seen_from(joints: np.ndarray, around: float, above: float) -> np.ndarray:
    """A pinhole camera's picture of some points."""
    a, b = np.radians([around, above])
    right = np.array([np.cos(a), 0, np.sin(a)])
    ahead = np.array([-np.sin(a) * np.cos(b), -np.sin(b), np.cos(a) * np.cos(b)])
    picture = joints @ np.stack([right, np.cross(ahead, right)], 1)
    return (DISTANCE * picture / (DISTANCE + joints @ ahead).clip(1)[..., None]).astype("f")
