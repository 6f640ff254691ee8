"""Training crops for the classifier, cut by the runtime's own code."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from cdw_keras.data.augment import Augment, warp
from cdw_keras.data.dataset import Sample
from cdw_keras.data.store import ImageStore
from cdw_keras.runtime.geometry import crops
from cdw_keras.runtime.images import read_image
from cdw_keras.runtime.spec import ClassifierSpec

ROOM_TO_TURN = 1.5


class Pieces:
    """A crop of each piece whose label is known and undisputed.

    With `context` above 1 the crops take in that much more of their surroundings, so that they
    can be turned without empty corners.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        labels: Sequence[str],
        spec: ClassifierSpec,
        context: float = 1.0,
        scratch: Path | None = None,
    ) -> None:
        self._size = spec.size
        self._store = ImageStore(scratch)
        self._one_hot = np.eye(len(labels), dtype=np.float32)
        classes = []
        size, margin = round(spec.size * context), spec.margin * context
        for sample in samples:
            image = read_image(sample.path)
            cut = crops(image, sample.regions(), size, margin, spec.hide, spec.keep_aspect)
            for outline, crop in zip(sample.outlines, cut, strict=True):
                if outline.label in labels and not outline.disputed:
                    self._store.append(crop)
                    classes.append(labels.index(outline.label))
        self.classes = np.array(classes, int)
        # Rare classes are drawn more often, though not so often that a few photos are memorised.
        self._odds = np.cumsum(np.bincount(self.classes)[self.classes] ** -0.5)

    def __len__(self) -> int:
        return len(self.classes)

    def whole(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A stored crop and its one-hot label."""
        return self._store.read(index), self._one_hot[self.classes[index]]

    def random(
        self, rng: np.random.Generator, augment: Augment, index: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The crop at `index` or a random one, turned and shifted, and its one-hot label."""
        if index is None:
            index = int(self._odds.searchsorted(rng.random() * self._odds[-1]))
        stored, label = self.whole(index)
        centre = len(stored) / 2 + rng.uniform(-augment.shift, augment.shift, 2) * self._size
        # Linear interpolation would blur the texture more than the runtime's single resize does.
        crop = warp(stored, centre, augment.pose(rng), self._size, cv2.INTER_CUBIC)
        if rng.random() < augment.crowd:
            for _ in range(rng.integers(1, 4)):
                _hide_neighbour(crop, rng)
        return crop, label


def _hide_neighbour(crop: np.ndarray, rng: np.random.Generator) -> None:
    """Black out a shape at the edge, as the runtime does with a piece that lies close by."""
    size, angle = len(crop), rng.uniform(0, 2 * np.pi)
    centre = size * (0.5 + rng.uniform(0.5, 0.7) * np.array([np.sin(angle), np.cos(angle)]))
    corners = (centre + size * rng.uniform(-0.35, 0.35, (7, 2))).astype(np.int32)
    cv2.fillConvexPoly(crop, cv2.convexHull(corners), (0, 0, 0))
