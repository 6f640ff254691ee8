"""The segmenter's loss and metrics. Targets may be soft, and finer than the logits."""

from typing import Any

import keras
from keras import ops

_SEAM_WEIGHT = 10


def _enlarged(logits: Any, targets: Any) -> Any:
    """Interpolate logits to the targets' size, as the runtime does."""
    if logits.shape[1:3] == targets.shape[1:3]:
        return logits
    return ops.image.resize(logits, targets.shape[1:3], "bilinear")


def mask_loss(targets: Any, logits: Any) -> Any:
    """Binary cross-entropy plus Dice on foreground and core, and a penalty on bridged seams.

    A seam between touching pieces has few pixels, yet a core across it costs two fragments.
    """
    logits = _enlarged(logits, targets)
    targets, seams = targets[..., :2], targets[..., 2]
    bridged = _SEAM_WEIGHT * ops.mean(seams * ops.softplus(logits[..., 1]))
    probabilities = ops.sigmoid(logits)
    pixels = (0, 1, 2)
    shared = ops.sum(probabilities * targets, pixels)
    dice = (2 * shared + 1) / (ops.sum(probabilities + targets, pixels) + 1)
    entropy = ops.mean(ops.binary_crossentropy(targets, logits, from_logits=True))
    return entropy + 1 - ops.mean(dice) + bridged


class ForegroundOverlap(keras.metrics.Metric):
    """IoU and F1 of the first channel, from pixel counts pooled over all batches."""

    def __init__(self, name: str = "overlap") -> None:
        super().__init__(name=name)
        self.shared = self.add_variable((), "zeros", name="shared")
        self.total = self.add_variable((), "zeros", name="total")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth = ops.cast(y_true[..., :1] > 0.5, "float32")
        found = ops.cast(_enlarged(y_pred, y_true)[..., :1] > 0, "float32")
        self.shared.assign_add(ops.sum(truth * found))
        self.total.assign_add(ops.sum(truth + found))

    def result(self) -> dict[str, Any]:
        return {
            "iou": ops.divide_no_nan(self.shared, self.total - self.shared),
            "f1": ops.divide_no_nan(2 * self.shared, self.total),
        }
