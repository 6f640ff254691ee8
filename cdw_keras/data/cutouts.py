"""Lifting an item off the plain ground of its photo, so that training can lay it on another."""

import cv2
import numpy as np

from cdw_keras.runtime.geometry import rescale

_SIDE = 128  # at which the ground is modelled
_PLAIN = 7  # the CIELAB distance within which a pixel is ground


def cut_out(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The item on black, and how much of the ground each pixel covers, from 0 to 255.

    Shadows and clear glass cover part of it. A photo without a plain, pale ground is all item.
    """
    small = rescale(rgb, min(1, _SIDE / max(rgb.shape)))
    lab = cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    ground, plain_share = _fit_ground(lab)
    lightness, chroma = ground[..., 0], np.linalg.norm(ground[..., 1:], axis=2)
    item = _item(lab, ground)
    if plain_share < 0.4 or lightness.mean() < 50 or chroma.mean() > 18 or item.mean() < 0.02:
        return rgb, np.full_like(rgb, 255)
    size = rgb.shape[1::-1]
    alpha = cv2.resize(cv2.GaussianBlur(item, (3, 3), 0), size)[..., None]
    level = cv2.resize(255 * cv2.cvtColor(ground, cv2.COLOR_Lab2RGB), size)
    shining_through = (1 - alpha) * (rgb / level.clip(1)).clip(0, 1)
    return (alpha * rgb).astype(np.uint8), (255 * (1 - shining_through)).astype(np.uint8)


def _fit_ground(lab: np.ndarray) -> tuple[np.ndarray, float]:
    """A smooth surface through the photo's rim, and the share of the rim that lies on it."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in lab.shape[:2]), indexing="ij")
    terms = np.dstack([np.ones_like(x), x, y, x * x, x * y, y * y])
    rim = np.maximum(abs(x), abs(y)) > 0.85
    ground = np.broadcast_to(np.median(lab[rim], axis=0), lab.shape)
    for tolerance in (3 * _PLAIN, 2 * _PLAIN, _PLAIN, _PLAIN):
        plain = rim & (np.linalg.norm((lab - ground) * (1, 2, 2), axis=2) < tolerance)
        if plain.sum() > terms.shape[2]:
            ground = terms @ np.linalg.lstsq(terms[plain], lab[plain])[0]
    return ground.astype(np.float32), plain.sum() / rim.sum()


def _item(lab: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """1 where the colour differs from the ground's or edges enclose it. Shadows count little."""
    difference = lab - ground
    difference[..., 0] *= np.where(difference[..., 0] < 0, 0.25, 0.8)
    edges = cv2.Canny(cv2.convertScaleAbs(lab[..., 0], alpha=2.55), 30, 70)
    marked = ((np.linalg.norm(difference, axis=2) > _PLAIN) | (edges > 0)).astype(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    marked = cv2.morphologyEx(marked, cv2.MORPH_CLOSE, disc)
    contours, _ = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(marked, contours, -1, (1,), cv2.FILLED)
    return cv2.morphologyEx(marked, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).astype(np.float32)
