"""The callback that lets a fit resume."""

import json
import math
import time
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from cdw_keras._core.errors import UserError
from cdw_keras._core.files import atomic, write_csv

Logs = dict[str, Any]
_NOISE = 1.5  # About two standard deviations of a single piece's loss, as a share of the mean.


class Checkpoint(keras.callbacks.Callback):
    """Save all that a fit needs to continue, in one atomic file, and keep the best weights.

    The best epoch is the last whose validation loss is within noise of the lowest, since later
    epochs have trained longer. Noise is 3%, or more if validation has few `pieces`.
    With a `patience`, the fit stops after that many epochs without a new lowest loss.
    """

    def __init__(
        self, state_file: Path, history_file: Path, patience: int = 0, pieces: float = math.inf
    ) -> None:
        super().__init__()
        self._patience, self._noise = patience, max(0.03, _NOISE / math.sqrt(max(pieces, 1)))
        self._state_file, self._history_file = state_file, history_file
        self._best: list[np.ndarray] = []
        self.history: list[dict[str, float]] = []
        self.steps: list[dict[str, float]] = []

    def restore(self, model: keras.Model) -> int:
        """Load the saved state, if any, into a compiled model. Returns the epochs done."""
        self.set_model(model)
        model.optimizer.build(model.trainable_variables)  # or the first step is traced twice
        if self._state_file.exists():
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
        if logs["val_loss"] <= (1 + self._noise) * min(row["val_loss"] for row in self.history):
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
