"""An exported model without cdw_keras: the steps to port to Android or C++.

    python examples/tflite_alone.py EXPORT_FOLDER PHOTO

It gives the package's fragments for a frame like the training photos. It leaves out the tiling
and the second look that the package adds for images of other proportions or scales.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

folder, image = Path(sys.argv[1]), cv2.imread(sys.argv[2], cv2.IMREAD_COLOR_RGB)
spec = json.loads((folder / "model.json").read_text(encoding="utf-8"))
calibration = json.loads((folder / "calibration.json").read_text())
segmenter, classifier = spec["segmenter"], spec["classifier"]
height, width = image.shape[:2]
networks = {
    stage: Interpreter(str(folder / f"{stage}-{spec['default_weights']}.tflite"))
    for stage in ("segmenter", "classifier")
}


def run(stage, pixels):
    network = networks[stage]
    network.allocate_tensors()
    network.set_tensor(network.get_input_details()[0]["index"], pixels[None])
    network.invoke()
    for output in network.get_output_details():
        scale, zero = output["quantization"]  # (0, 0) for floating-point weights
        yield (network.get_tensor(output["index"])[0].astype(np.float32) - zero) * (scale or 1)


def resize(pixels, columns, rows):
    """Bilinear, in steps of two at most, so that nothing aliases."""
    steps = max(1, min(pixels.shape[1] // columns, pixels.shape[0] // rows)).bit_length()
    for step in reversed(range(steps)):
        pixels = cv2.resize(pixels, (columns << step, rows << step))
    return pixels


# 1. Fit the frame into the segmenter's input, with black below and to the right.
scale = min(segmenter["height"] / height, segmenter["width"] / width)
rows, columns = round(height * scale), round(width * scale)
tile = np.zeros((segmenter["height"], segmenter["width"], 3), np.uint8)
tile[:rows, :columns] = resize(image, columns, rows)
(logits,) = run("segmenter", tile)
stride = len(tile) // len(logits)
foreground, core = cv2.split(logits[: -(-rows // stride), : -(-columns // stride)])
smallest = (segmenter["min_size"] / stride) ** 2

# 2. Each blob of foreground is a piece, or one for each of its cores.
pieces = []
count, blobs = cv2.connectedComponents(np.uint8(foreground > 0), connectivity=4)
for blob in (blobs == number for number in range(1, count)):
    cores = cv2.connectedComponents(np.uint8(blob & (core > 0)))[1]
    kept = 1 + np.flatnonzero(np.bincount(cores.ravel())[1:] >= smallest)
    if len(kept) > 1:
        seeds = np.isin(cores, kept)
        nearest = cv2.distanceTransformWithLabels(
            np.uint8(~seeds), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )[1]
        pieces += [blob & (cores[seeds][nearest - 1] == number) for number in kept]
    elif blob.sum() >= smallest:
        pieces.append(blob)

# 3. Drop the unsure ones, and interpolate the logits of the rest to the frame's pixels.
across, down = columns / stride / width, rows / stride / height
to_cells = np.array([[across, 0, across / 2 - 0.5], [0, down, down / 2 - 0.5]])
options = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
masks = [
    cv2.warpAffine(
        np.where(piece, foreground, -abs(foreground)), to_cells, (width, height), **options
    )
    > 0
    for piece in pieces
    if np.tanh(foreground[piece] / 2).mean() >= segmenter["min_objectness"]
]

# 4. Name each from a square crop in which its neighbours are black.
for mask in masks:
    x, y, w, h = cv2.boundingRect(np.uint8(mask))
    side, size = round(max(w, h) * classifier["margin"]), classifier["size"]
    left, top = (2 * x + w - side) // 2, (2 * y + h - side) // 2
    x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + side, width), min(top + side, height)
    u0, v0, u1, v1 = (round(v * size / side) for v in (x0 - left, y0 - top, x1 - left, y1 - top))
    shown = image * (mask | ~np.any(masks, axis=0))[..., None]
    crop = np.zeros((size, size, 3), np.uint8)
    crop[v0:v1, u0:u1] = resize(shown[y0:y1, x0:x1], u1 - u0, v1 - v0)
    scores, *features = run("classifier", crop)

    # 5. Decline if it is doubtful, or far from the training pieces of its material.
    best = int(scores.argmax())
    confidence = 1 / np.exp((scores - scores[best]) / calibration["temperature"]).sum()
    vector = np.concatenate([part / np.linalg.norm(part) for part in features])
    distance = np.sum((vector @ calibration["whitening"] - calibration["centres"][best]) ** 2)
    novelty = (np.log(distance) - calibration["offsets"][best]) / calibration["span"]
    named = confidence >= classifier["min_confidence"] and novelty <= 1
    print(
        json.dumps(
            {"box": [x, y, x + w, y + h], "label": spec["labels"][best], "named": bool(named)}
        )
    )
