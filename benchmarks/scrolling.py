"""Videos made by scrolling still photos past a virtual camera, for the line benchmarks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

FPS = 30


@dataclass(frozen=True)
class Motion:
    speed: float  # pixels of the photos in each frame
    degrees: float = 0  # 0 moves the pieces up the frame
    stops: bool = False  # for a second in every four, slowing and starting over a third of one
    drop: float = 0  # the share of frames that are left out, in runs of up to five


class Strip:
    """Photos of one size, one below another, with black before and after them."""

    def __init__(self, photos: Sequence[np.ndarray], motion: Motion) -> None:
        self.height, self.width = photos[0].shape[:2]
        self._pixels, self._motion = np.vstack(photos), motion
        self.places: list[float] = []  # of the camera's centre along the strip, for each frame
        rng, place, tick, skip = np.random.default_rng(0), -0.7 * self.height, 0, 0
        while place < len(self._pixels) + 0.7 * self.height:
            phase = tick % (4 * FPS) - 3 * FPS
            slowed = min(1, max(0, abs(phase) - FPS / 2) / (FPS / 3)) if motion.stops else 1
            place, tick = place + motion.speed * slowed, tick + 1
            skip = skip - 1 if skip else int(rng.integers(1, 6) * (rng.random() < motion.drop / 3))
            if not skip:
                self.places.append(place)

    def to_strip(self, frame: int) -> np.ndarray:
        """The affine map from a frame's pixels to the strip's."""
        angle = math.radians(self._motion.degrees)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        shift = (self.width / 2, self.places[frame]) - turn @ (self.width / 2, self.height / 2)
        return np.column_stack([turn, shift])

    def frames(self) -> Iterator[np.ndarray]:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for frame, place in enumerate(self.places):
            top = int(np.clip(place - self.height, 0, len(self._pixels) - 1))
            view = self._pixels[top : top + 2 * self.height]
            matrix = self.to_strip(frame) - [[0, 0, 0], [0, 0, top]]
            yield cv2.warpAffine(view, matrix, (self.width, self.height), flags=flags)


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int]) -> Path:
    """MPEG-4, the codec that OpenCV's wheels can write. `size` is width and height."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), FPS, size)
    for rgb in frames:
        writer.write(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), size))
    writer.release()
    return path
