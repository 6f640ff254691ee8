"""Random changes to training images."""

import math
import os
import random
from collections.abc import Callable
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

Share = Annotated[float, Field(ge=0, le=1)]
Sampling = Literal["balanced", "passes", "one-copy"]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Augment:
    """Random changes. A strength s varies its quantity by a factor from exp(-s) to exp(s).

    Example:
        >>> import numpy as np
        >>> from cdw_keras.data.augment import Augment
        >>> Augment(rotate=0, zoom=0, stretch=0, flip=False).pose(np.random.default_rng()).trace()
        np.float64(2.0)
    """

    rotate: Annotated[float, Field(ge=0, le=180)] = 180
    """Degrees either way."""
    flip: bool = True
    """Mirror the image."""
    zoom: Share = 0.3
    """The strength for the scale."""
    stretch: Share = 0.1
    """The strength for the aspect ratio."""
    shift: Share = 0.05
    """A share of the crop's side."""
    recolour: Share = 0.9
    """The probability of the next eight changes."""
    gain: Share = 0.5
    """The strength for the exposure."""
    gamma: Share = 0.3
    """The strength for the gamma."""
    tint: Share = 0.06
    """The strength for each channel, which gives a colour cast."""
    brightness: Share = 0.0
    """Added, as a share of white, up to this either way."""
    contrast: Share = 0.0
    """Around the image's mean, up to this either way."""
    saturation: Share = 0.0
    """Up to this either way."""
    hue: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Degrees either way."""
    sharpness: Share = 0.0
    """Up to this either way."""
    blur: Share = 0.15
    """The probability of a light blur."""
    blur_kernel: Annotated[int, Field(ge=0, le=15)] = 0
    """From 3, the blur is a box or Gaussian one with a kernel up to this size."""
    crowd: Share = 0.5
    """The probability of neighbours: pasted in for the segmenter, blacked out for the
    classifier."""
    other_belts: Share = 0.0
    """The probability of a made-up belt, scale and material."""
    backdrop: Share = 0.0
    """The probability that the item lies on a made-up ground, at half to full size. A whole
    photo's item is lifted off its plain, pale ground; without one, all of the photo is the item."""
    camera: Share = 0.0
    """The probability of each of uneven light, lower resolution, noise and JPEG."""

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
            # The sigma that OpenCV derives from a kernel, as albumentations 1 had it.
            sigmas = {k: 0.15 * k + 0.35 for k in range(3, kernels[1] + 1, 2)}
            gaussians = [A.GaussianBlur((k, k), (s, s), p=1) for k, s in sigmas.items()]
            blur = A.OneOf([A.Blur(kernels, p=1), A.OneOf(gaussians, p=1)], p=self.blur)
        changes = [
            (self.gain, A.RandomBrightnessContrast(0, tuple(factors(self.gain) - 1), p=1)),
            (self.brightness, A.RandomBrightnessContrast(self.brightness, 0, p=1)),
            (self.tint, A.MultiplicativeNoise(tuple(factors(self.tint)), per_channel=True, p=1)),
            (self.gamma, A.RandomGamma(tuple(100 * factors(self.gamma)), p=1)),
            (
                self.contrast + self.saturation + self.hue,
                A.ColorJitter(0, self.contrast, self.saturation, self.hue / 360, p=1),
            ),
        ]
        recolour = A.Compose([change for strength, change in changes if strength])
        flaws = [
            A.Illumination("linear", (0.05, 0.2), p=self.camera),
            A.Downscale((0.4, 0.9), {"downscale": cv2.INTER_AREA, "upscale": 1}, p=self.camera),
            A.GaussNoise((0.005, 0.04), per_channel=False, p=self.camera),
            A.ImageCompression(quality_range=(35, 90), p=self.camera),
        ]
        camera = A.Compose([blur, *(flaws if self.camera else ())])

        def change(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            chance = random.Random(int(rng.integers(2**31)))
            if rng.random() < self.recolour:
                recolour.set_random_state(rng, chance)
                image = recolour(image=image)["image"]
                if more := rng.uniform(-self.sharpness, self.sharpness):
                    image = cv2.addWeighted(image, 1 + more, cv2.blur(image, (3, 3)), -more, 0)
            camera.set_random_state(rng, chance)
            return camera(image=image)["image"]

        return change


STILL = Augment(0, False, zoom=0, stretch=0, shift=0, recolour=0, blur=0, crowd=0)


def warp(
    image: np.ndarray,
    centre: np.ndarray,
    pose: np.ndarray,
    size: int,
    interpolation: int = cv2.INTER_LINEAR,
    border: int = cv2.BORDER_CONSTANT,
) -> np.ndarray:
    """A square view of `image` around `centre` (x, y, from the image's corner), black outside."""
    shift = (size - 1) / 2 - pose @ (centre - 0.5)
    matrix = np.column_stack([pose, shift])
    return cv2.warpAffine(image, matrix, (size, size), flags=interpolation, borderMode=border)
