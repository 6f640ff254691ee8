"""Write a synthetic copy of a split of whole photos, as if other people had taken them.

    python benchmarks/shifted_copy.py TRASHNET --grounds PHOTOS --out shifted
    python -m cdw_keras.evaluate --model household --data shifted

It is for steering, and says nothing about real photos. So that training cannot learn its tricks,
it shares none with `Augment`: GrabCut lifts the item, and the grounds are parts of real photos.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cdw_keras.data.readers import read_dataset
from cdw_keras.runtime.geometry import rescale, resize
from cdw_keras.runtime.images import find_images, read_image

SIDE = 384


def opacity(photo: np.ndarray) -> np.ndarray:
    """GrabCut from a frame of two pixels. Where it keeps almost nothing, all is item."""
    small = rescale(photo, 160 / max(photo.shape))
    marks = np.zeros(small.shape[:2], np.uint8)
    frame = (2, 2, small.shape[1] - 4, small.shape[0] - 4)
    cv2.grabCut(small, marks, frame, None, None, 2, cv2.GC_INIT_WITH_RECT)
    item = marks & 1
    if item.mean() < 0.08:
        return np.ones(photo.shape[:2], np.float32)
    cv2.fillConvexPoly(item, cv2.convexHull(cv2.findNonZero(item)), 1)
    return cv2.resize(cv2.blur(item.astype(np.float32), (3, 3)), photo.shape[1::-1])


def shifted(rng: np.random.Generator, photo: np.ndarray, scene: np.ndarray) -> np.ndarray:
    patch = min(scene.shape[:2]) // 4
    y, x = (rng.integers(length - patch) for length in scene.shape[:2])
    ground = resize(scene[y : y + patch, x : x + patch], SIDE, SIDE).astype(np.float32)
    ground = 0.3 * ground + 0.3 * ground.mean(axis=2, keepdims=True)
    ground += rng.uniform(70, 170) - ground.mean()

    height, width = photo.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    angle, scale = rng.uniform(0, 2 * np.pi), rng.uniform(0.65, 1.1) * SIDE / max(height, width)
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    placed = (corners - corners.mean(axis=0)) @ turn + SIDE * rng.normal(0.5, 0.03, (4, 2))
    view = cv2.getPerspectiveTransform(corners, placed.astype(np.float32))
    item, alpha = (cv2.warpPerspective(x, view, (SIDE, SIDE)) for x in (photo, opacity(photo)))
    shadow = np.roll(cv2.GaussianBlur(alpha, (0, 0), 8), rng.integers(-12, 13, 2), (0, 1))
    ground *= 1 - 0.4 * shadow[..., None]
    linear = ((ground + alpha[..., None] * (item - ground)).clip(0) / 255) ** 2.2

    radius = np.hypot(*np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None]
    linear *= rng.uniform(0.5, 1.4) * rng.uniform(0.8, 1.25) ** np.array([1, 0, -1])
    linear *= 1 - rng.uniform(0, 0.25) * radius**2
    photons = rng.uniform(500, 5000)
    linear = cv2.GaussianBlur(linear, (0, 0), rng.uniform(0.3, 1.2))
    linear = rng.poisson(linear * photons) / photons
    return (255 * linear.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--grounds", type=Path, required=True, help="photos of mostly ground")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", default="val")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    scenes = [read_image(path) for path in find_images([args.grounds])[:20]]
    args.out.mkdir()
    for sample in read_dataset(args.data).split(args.split):
        image = shifted(rng, read_image(sample.path), scenes[rng.integers(len(scenes))])
        (folder := args.out / sample.outlines[0].label).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{sample.path.stem}.jpg", quality=80)


if __name__ == "__main__":
    main()
