"""The two stages joined. Every weight format runs through this class."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from cdw_keras.errors import UserError
from cdw_keras.runtime.geometry import crops
from cdw_keras.runtime.region import UNKNOWN, Fragment, Region
from cdw_keras.runtime.segment import Network, segment
from cdw_keras.runtime.spec import Spec

_BATCH = 16


class Model:
    """Finds and names fragments. Use one instance from one thread at a time."""

    def __init__(self, spec: Spec, networks: Mapping[str, Network], weights: str) -> None:
        self.spec = spec
        self.networks = networks
        self.weights = weights

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    def predict(self, rgb: np.ndarray) -> list[Fragment]:
        """The fragments in a uint8 image of height × width × 3, from top to bottom."""
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UserError(
                f"predict takes uint8 RGB pixels of shape (height, width, 3), not {rgb.dtype} of "
                f"shape {rgb.shape}. cdw_keras.runtime.images.read_image reads a file that way."
            )
        rgb = np.ascontiguousarray(rgb)
        if self.spec.segmenter:
            found = segment(rgb, self.networks["segmenter"], self.spec.segmenter)
        else:
            found = [(Region.whole(*rgb.shape[:2]), 1.0)]
        probabilities = self.classify(rgb, [region for region, _ in found]).tolist()
        fragments = []
        for (region, objectness), row in zip(found, probabilities, strict=True):
            confidence = max(row)
            best = self.labels[row.index(confidence)]
            fragments.append(
                Fragment(
                    region.box,
                    region.patch,
                    region.image_shape,
                    label=best if confidence >= self.spec.classifier.min_confidence else UNKNOWN,
                    best_label=best,
                    confidence=confidence,
                    objectness=objectness,
                    probabilities=dict(zip(self.labels, row, strict=True)),
                )
            )
        return fragments

    def classify(self, rgb: np.ndarray, regions: Sequence[Region]) -> np.ndarray:
        """The probability of each label for each region: regions × labels."""
        settings = self.spec.classifier
        pending = crops(rgb, regions, settings.size, settings.margin, settings.hide)
        parts = [np.zeros((0, len(self.labels)), np.float32)]
        while batch := list(itertools.islice(pending, _BATCH)):
            parts.append(self.networks["classifier"](np.stack(batch)))
        logits = np.concatenate(parts)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
