"""Losses and metrics. A segmenter's targets may be soft, and finer than its logits."""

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


def plain_mask_loss(targets: Any, logits: Any) -> Any:
    """Binary cross-entropy on the foreground alone."""
    logits = _enlarged(logits, targets)
    return ops.mean(ops.binary_crossentropy(targets[..., :1], logits, from_logits=True))


class Confusion(keras.metrics.Metric):
    """The macro F1 of logits against one-hot labels. `matrix` has a row for each true class."""

    def __init__(self, num_classes: int, name: str = "f1") -> None:
        super().__init__(name=name)
        self.matrix = self.add_variable((num_classes, num_classes), "zeros", name="matrix")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth, named = (
            ops.one_hot(ops.argmax(y, -1), self.matrix.shape[0]) for y in (y_true, y_pred)
        )
        self.matrix.assign_add(ops.matmul(ops.transpose(truth), named))

    def result(self) -> Any:
        totals = ops.sum(self.matrix, 0) + ops.sum(self.matrix, 1)
        scores = ops.divide_no_nan(2 * ops.diagonal(self.matrix), totals)
        return ops.divide_no_nan(ops.sum(scores), ops.sum(ops.sign(totals)))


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
