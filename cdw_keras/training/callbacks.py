"""Keras callbacks: checkpoints that resume, progress, and pictures for TensorBoard."""

import json
import logging
import math
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams
from tqdm import tqdm

from cdw_keras.errors import UserError
from cdw_keras.files import atomic, write_csv
from cdw_keras.reports import plots
from cdw_keras.training.objectives import Confusion

log = logging.getLogger(__name__)
Logs = dict[str, Any]


class Checkpoint(keras.callbacks.Callback):
    """Save all that a fit needs to continue, in one atomic file, and keep the best weights.

    The best epoch is the last whose validation loss is within 3% of the lowest. Smaller
    differences are noise on a small validation set, and later epochs have trained longer.
    With a `patience`, the fit stops after that many epochs without a new lowest loss.
    """

    def __init__(self, state_file: Path, history_file: Path, patience: int = 0) -> None:
        super().__init__()
        self._patience = patience
        self._state_file, self._history_file = state_file, history_file
        self._best: list[np.ndarray] = []
        self.history: list[dict[str, float]] = []
        self.steps: list[dict[str, float]] = []

    def restore(self, model: keras.Model) -> int:
        """Load the saved state, if any, into a compiled model. Returns the epochs done."""
        self.set_model(model)
        if self._state_file.exists():
            model.optimizer.build(model.trainable_variables)
            try:
                with np.load(self._state_file) as state:
                    for index, variable in enumerate(self._variables()):
                        variable.assign(state[f"last{index}"])
                    self._best = [state[f"best{index}"] for index in range(len(model.weights))]
                    self.history = json.loads(str(state["history"]))
                    self.steps = json.loads(str(state.get("steps", "[]")))
            except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
                raise UserError(
                    f"{self._state_file} is damaged ({error}). Delete it to restart this stage."
                ) from error
            self._write_history()
        return len(self.history)

    @property
    def out_of_patience(self) -> bool:
        losses = [row["val_loss"] for row in self.history]
        return 0 < self._patience < len(losses) - int(np.argmin(losses or [0]))

    def restore_best(self) -> None:
        self.model.set_weights(self._best)

    def _variables(self) -> list[keras.Variable]:
        return [*self.model.variables, *self.model.optimizer.variables]

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch, self._started = epoch, time.monotonic()
        self._sums: dict[str, float] = {}

    def _require_numbers(self, logs: Logs) -> None:
        if not all(map(math.isfinite, logs.values())):
            raise UserError(
                f"The loss stopped being a number in epoch {self._epoch + 1}; any "
                "earlier checkpoint is kept. Start a new run with a lower learning_rate."
            )

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._require_numbers(logs)
        # Keras reports the mean since the epoch began, so a step's own value is a difference.
        sums: dict[str, float] = {
            k: float(logs[k]) * (batch + 1) for k in ("loss", "accuracy") if k in logs
        }
        step = {"step": self._epoch * self.params["steps"] + batch + 1}
        self.steps.append(step | {k: round(v - self._sums.get(k, 0), 5) for k, v in sums.items()})
        self._sums = sums

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._require_numbers(logs)
        seconds = round(time.monotonic() - self._started, 2)
        when = {"epoch": epoch + 1, "step": self.steps[-1]["step"], "seconds": seconds}
        self.history.append(when | {k: float(v) for k, v in logs.items()})
        if logs["val_loss"] <= 1.03 * min(row["val_loss"] for row in self.history):
            self._best = self.model.get_weights()
        arrays: dict[str, Any] = {f"last{i}": v.numpy() for i, v in enumerate(self._variables())}
        arrays |= {f"best{i}": weight for i, weight in enumerate(self._best)}
        with atomic(self._state_file) as partial:
            np.savez(
                partial, history=json.dumps(self.history), steps=json.dumps(self.steps), **arrays
            )
        self._write_history()
        self.model.stop_training |= self.out_of_patience

    def _write_history(self) -> None:
        write_csv(self._history_file, list(self.history[-1]), self.history)
        if self.steps:
            write_csv(self._history_file.with_name("steps.csv"), list(self.steps[0]), self.steps)


class Progress(keras.callbacks.Callback):
    """A line for each epoch with the time left, and on a terminal a bar for the whole stage."""

    def __init__(self, stage: str, first_epoch: int = 0) -> None:
        super().__init__()
        self._stage, self._first_epoch = stage, first_epoch

    def on_train_begin(self, logs: Logs | None = None) -> None:
        steps = (self.params["epochs"] - self._first_epoch) * self.params["steps"]
        self._bar = tqdm(total=steps, desc=self._stage, unit="step", leave=False, disable=None)
        self._started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        done, total = epoch + 1, self.params["epochs"]
        left = (time.monotonic() - self._started) / (done - self._first_epoch) * (total - done)
        scores = "  ".join(
            f"{k} {v:.3f}" for k, v in logs.items() if k.startswith(("val_", "loss"))
        )
        self._bar.clear()
        log.info(
            "%s %d/%d  %s  %s left", self._stage, done, total, scores, tqdm.format_interval(left)
        )

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._bar.close()


class Settings(keras.callbacks.Callback):
    """Log settings for TensorBoard's HParams page, which shows them beside the scores."""

    def __init__(self, log_dir: Path, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._log_dir, self._settings = log_dir, settings

    def on_train_begin(self, logs: Logs | None = None) -> None:
        values = {k: v if isinstance(v, int | float) else str(v) for k, v in self._settings.items()}
        writer = tf.summary.create_file_writer(str(self._log_dir))
        with writer.as_default():
            hparams.hparams(values, trial_id=str(self._log_dir))
        writer.close()


class _Pictures(keras.callbacks.Callback):
    def __init__(self, log_dir: Path) -> None:
        super().__init__()
        self._log_dir = log_dir
        self._writer = tf.summary.create_file_writer(str(log_dir / "pictures"))

    def _show(self, name: str, images: np.ndarray, epoch: int) -> None:
        with self._writer.as_default(epoch):
            tf.summary.image(name, images, max_outputs=len(images))
        self._writer.flush()


class SampleOverlays(_Pictures):
    """Log the first validation batch: found and labelled pixels green, extra red, missed blue."""

    def __init__(self, log_dir: Path, batches: tf.data.Dataset) -> None:
        super().__init__(log_dir)
        self._batches = batches

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        images, targets = next(iter(self._batches))
        logits = tf.image.resize(self.model(images), images.shape[1:3])
        found, truth = logits.numpy()[..., 0] > 0, targets.numpy()[..., 0] > 0.5
        tint = np.stack([found & ~truth, found & truth, ~found & truth], axis=-1)
        blended = np.where((found | truth)[..., None], 0.5 * images.numpy() + 127 * tint, images)
        self._show("overlays", blended.astype(np.uint8), epoch)


class ConfusionMatrix(_Pictures):
    """Log the validation confusion matrix as a picture and as CSV. Compile with its `metric`."""

    def __init__(self, log_dir: Path, labels: Sequence[str], replicas: int = 1) -> None:
        super().__init__(log_dir)
        self._replicas = replicas  # that each validate on the same pieces
        self._labels = list(labels)
        self.metric = Confusion(len(labels))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        matrix = self.metric.matrix.numpy().astype(int)  # Validation was the last to fill it.
        matrix //= self._replicas
        figure = plots.confusion_matrix(matrix, self._labels, self._labels)
        self._show("confusion matrix", plots.pixels(figure)[None], epoch)
        rows = (
            {"label": self._labels[i], "predicted": self._labels[j], "count": int(count)}
            for (i, j), count in np.ndenumerate(matrix)
        )
        file = self._log_dir / "confusion" / f"epoch-{epoch + 1:03}.csv"
        write_csv(file, ("label", "predicted", "count"), rows)
