"""A scratch file of decoded images, so that training decodes once and memory stays flat."""

import tempfile
import threading
from pathlib import Path

import numpy as np


class ImageStore:
    """An append-only list of uint8 images on disk. The file vanishes with the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as the store
        self._lock = threading.Lock()
        self._offsets: list[int] = []
        self.shapes: list[tuple[int, ...]] = []

    def __len__(self) -> int:
        return len(self.shapes)

    def append(self, image: np.ndarray) -> int:
        with self._lock:
            self._offsets.append(self._file.seek(0, 2))
            self._file.write(image.tobytes())
            self.shapes.append(image.shape)
            return len(self) - 1

    def read(self, index: int, top: int = 0, bottom: int | None = None) -> np.ndarray:
        """An image, or its rows from `top` up to `bottom`."""
        height, width, channels = self.shapes[index]
        rows = np.empty((min(bottom or height, height) - top, width, channels), np.uint8)
        with self._lock:
            self._file.seek(self._offsets[index] + top * width * channels)
            self._file.readinto(rows.data)
        return rows
