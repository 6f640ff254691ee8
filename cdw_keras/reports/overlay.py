"""Drawing masks and labels over an image."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from cdw_keras.runtime.region import UNKNOWN, Fragment, Region

Colour = tuple[int, ...]
_FIRST = ("e69f00", "56b4e9", "009e73", "f0e442", "cc79a7", "d55e00", "0072b2")  # Okabe and Ito's


def colour_of(label: str, labels: Sequence[str]) -> Colour:
    if label not in labels:
        return (160, 160, 160)
    index = labels.index(label)
    if index < len(_FIRST):
        return tuple(bytes.fromhex(_FIRST[index]))
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.6, 1))


def draw_outline(canvas: np.ndarray, region: Region, colour: Colour, thickness: int) -> None:
    contours, _ = cv2.findContours(
        region.patch.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=region.box[:2]
    )
    cv2.drawContours(canvas, contours, -1, colour, thickness)


def draw_fragments(
    rgb: np.ndarray, fragments: Sequence[Fragment], labels: list[str], ids: Sequence[int] = ()
) -> np.ndarray:
    """A copy of the image with each fragment's outline, pick point and label."""
    canvas = rgb.copy()
    unit = max(1, round(max(rgb.shape) / 640))
    font = cv2.FontFace("sans")
    for fragment in fragments:
        colour = colour_of(fragment.label, labels)
        draw_outline(canvas, fragment, colour, 2 * unit)
        cv2.circle(canvas, fragment.pick_point, 4 * unit, (0, 0, 0), -1, cv2.LINE_AA)
        cv2.circle(canvas, fragment.pick_point, 2 * unit, (255, 255, 255), -1, cv2.LINE_AA)
    for index, fragment in enumerate(fragments):
        text = f"#{ids[index]} {fragment.label}" if ids else fragment.label
        text += "" if fragment.label == UNKNOWN else f" {fragment.confidence:.0%}"
        width = cv2.getTextSize((0, 0), text, (0, 0), font, 11 * unit)[2] + 4 * unit
        x = max(0, min(fragment.box[0], rgb.shape[1] - width))
        y = max(fragment.box[1] - unit, 14 * unit)
        cv2.rectangle(
            canvas, (x, y - 14 * unit), (x + width, y), colour_of(fragment.label, labels), -1
        )
        cv2.putText(canvas, text, (x + 2 * unit, y - 3 * unit), (0, 0, 0), font, 11 * unit)
    return canvas
