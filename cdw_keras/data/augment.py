"""Random changes to training images."""

import math
import os
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Augment:
    """A strength s varies its quantity by a factor between exp(-s) and exp(s)."""

    rotate: Annotated[float, Field(ge=0, le=180)] = 180  # degrees either way
    flip: bool = True
    zoom: Share = 0.3
    stretch: Share = 0.1
    gain: Share = 0.5
    gamma: Share = 0.3
    tint: Share = 0.06
    blur: Share = 0.15  # a probability
    crowd: Share = 0.5  # the probability of added neighbours

    def pose(self, rng: np.random.Generator) -> np.ndarray:
        """A random 2×2 map from offsets in the source to offsets in the result."""
        angle = math.radians(rng.uniform(-self.rotate, self.rotate))
        zoom = math.exp(rng.uniform(-self.zoom, self.zoom))
        stretch = math.exp(rng.uniform(-self.stretch, self.stretch))
        signs = np.where(rng.random(2) < 0.5 * self.flip, -1, 1)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        return turn * (signs * (zoom * stretch, zoom / stretch))

    def colours(self) -> Any:
        """A new albumentations pipeline. It holds random state, so give each thread its own."""
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or it goes online at import.
        import albumentations as A

        def factors(strength: float) -> np.ndarray:
            return np.exp([-strength, strength])

        return A.Compose(
            [
                A.RandomBrightnessContrast(0.02 * self.gain, tuple(factors(self.gain) - 1), p=0.9),
                A.MultiplicativeNoise(tuple(factors(self.tint)), per_channel=True, p=0.7),
                A.RandomGamma(tuple(100 * factors(self.gamma)), p=0.7),
                A.GaussianBlur(sigma_limit=(0.4, 1.0), p=self.blur),
            ]
        )


def warp(
    image: np.ndarray,
    centre: np.ndarray,
    pose: np.ndarray,
    size: int,
    interpolation: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    """A square view of `image` around `centre` (x, y, from the image's corner), black outside."""
    shift = (size - 1) / 2 - pose @ (centre - 0.5)
    return cv2.warpAffine(image, np.column_stack([pose, shift]), (size, size), flags=interpolation)
