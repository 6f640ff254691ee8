"""A scratch file of decoded images, so that training decodes once and memory stays flat."""

import tempfile
from pathlib import Path

import numpy as np


class ImageStore:
    """An append-only list of arrays on disk. The file vanishes with the process.

    Once it is filled, any thread or forked process may read it.
    """

    def __init__(self, folder: Path | None = None, dtype: type = np.uint8) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as the store
        self._dtype = dtype
        self._offsets: list[int] = []
        self.shapes: list[tuple[int, ...]] = []

    def __len__(self) -> int:
        return len(self.shapes)

    def append(self, image: np.ndarray) -> int:
        self._offsets.append(self._file.seek(0, 2))
        self._file.write(image.astype(self._dtype, copy=False).tobytes())
        self._file.flush()
        self.shapes.append(image.shape)
        return len(self) - 1

    def read(self, index: int, top: int = 0, bottom: int | None = None) -> np.ndarray:
        """An array, or its rows from `top` up to `bottom`."""
        mapped = np.memmap(self._file, self._dtype, "r", self._offsets[index], self.shapes[index])
        return np.array(mapped[top:bottom])
