"""Random changes to training images."""

import math
import os
from collections.abc import Callable
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

Share = Annotated[float, Field(ge=0, le=1)]
# "balanced" draws at random and favours rare classes. "passes" shuffles and shows each example
# once a pass. "one-copy" shows it unchanged and as one augmented copy that stays the same.
Sampling = Literal["balanced", "passes", "one-copy"]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Augment:
    """A strength s varies its quantity by a factor between exp(-s) and exp(s)."""

    rotate: Annotated[float, Field(ge=0, le=180)] = 180  # degrees either way
    flip: bool = True
    zoom: Share = 0.3
    stretch: Share = 0.1
    shift: Share = 0.05  # of a classifier's crop
    gain: Share = 0.5
    gamma: Share = 0.3
    tint: Share = 0.06
    blur: Share = 0.15  # a probability
    blur_kernel: Annotated[int, Field(ge=0, le=15)] = 0  # from 3: box or Gaussian, up to this
    crowd: Share = 0.5  # the probability of added neighbours
    other_belts: Share = 0.0  # the probability of a made-up belt, scale and material
    backdrop: Share = 0.0  # the probability that a classifier's item lies on a made-up ground
    camera: Share = 0.0  # the probability of each: uneven light, fewer pixels, noise, JPEG
    mix: Share = 0.0  # the probability of a blend with another example
    jitter: Share = 0.0  # the probability of the five changes below, each by ± its value
    brightness: Share = 0.0
    contrast: Share = 0.0
    saturation: Share = 0.0
    hue: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    sharpness: Share = 0.0

    def pose(self, rng: np.random.Generator) -> np.ndarray:
        """A random 2×2 map from offsets in the source to offsets in the result."""
        angle = math.radians(rng.uniform(-self.rotate, self.rotate))
        zoom = math.exp(rng.uniform(-self.zoom, self.zoom))
        stretch = math.exp(rng.uniform(-self.stretch, self.stretch))
        signs = np.where(rng.random(2) < 0.5 * self.flip, -1, 1)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        return turn * (signs * (zoom * stretch, zoom / stretch))

    def colours(self) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
        """A function that changes an image's colours. It has state: give each thread its own."""
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or it goes online at import.
        import albumentations as A

        def factors(strength: float) -> np.ndarray:
            return np.exp([-strength, strength])

        blur = A.GaussianBlur(sigma_limit=(0.4, 1.0), p=self.blur)
        if self.blur_kernel >= 3:
            kernels = (3, (self.blur_kernel - 1) | 1)
            blur = A.OneOf([A.Blur(kernels, p=1), A.GaussianBlur(kernels, p=1)], p=self.blur)
        always = A.Compose(
            [
                A.RandomBrightnessContrast(0.02 * self.gain, tuple(factors(self.gain) - 1), p=0.9),
                A.MultiplicativeNoise(tuple(factors(self.tint)), per_channel=True, p=0.7),
                A.RandomGamma(tuple(100 * factors(self.gamma)), p=0.7),
                blur,
            ]
        )
        jitter = A.Compose(
            [
                A.RandomBrightnessContrast(self.brightness, self.contrast, p=1),
                A.ColorJitter(0, 0, self.saturation, self.hue / 360, p=1),
            ]
        )
        camera = A.Compose(
            [
                A.Illumination("linear", (0.05, 0.2), p=self.camera),
                A.Downscale((0.4, 0.9), {"downscale": cv2.INTER_AREA, "upscale": 1}, p=self.camera),
                A.GaussNoise((0.005, 0.04), per_channel=False, p=self.camera),
                A.ImageCompression(quality_range=(35, 90), p=self.camera),
            ]
        )

        def change(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            if rng.random() < self.jitter:
                jitter.set_random_seed(int(rng.integers(2**31)))
                image = jitter(image=image)["image"]
                more = rng.uniform(-self.sharpness, self.sharpness)
                image = cv2.addWeighted(image, 1 + more, cv2.blur(image, (3, 3)), -more, 0)
            always.set_random_seed(int(rng.integers(2**31)))
            image = always(image=image)["image"]
            if self.camera:
                camera.set_random_seed(int(rng.integers(2**31)))
                image = camera(image=image)["image"]
            return image

        return change


STILL = Augment(0, False, zoom=0, stretch=0, shift=0, gain=0, gamma=0, tint=0, blur=0, crowd=0)


def mixed(
    rng: np.random.Generator,
    first: tuple[np.ndarray, np.ndarray],
    second: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Two images blended, and their targets likewise (Zhang et al., 2018). The first prevails."""
    share = rng.uniform(0, 0.5)
    image = cv2.addWeighted(first[0], 1 - share, second[0], share, 0)
    return image, first[1] + np.float32(share) * (second[1] - first[1])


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
