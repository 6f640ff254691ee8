"""The optimiser and learning-rate schedule that a stage's recipe names."""

from typing import Any

import keras
import numpy as np

from cdw_keras.training.recipe import ClassifierRecipe, SegmenterRecipe

_MOMENTUM = 0.9


class _PenalisedSGD(keras.optimizers.SGD):
    """SGD on a loss plus `l2`/2 times the squared kernels. The reported loss leaves that out.

    Keras's own `weight_decay` bypasses the momentum, which makes it ten times weaker.
    """

    def __init__(self, learning_rate: Any, l2: float) -> None:
        super().__init__(learning_rate, _MOMENTUM, name="SGD")
        self._l2 = l2

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) > 1:
            gradient = gradient + self._l2 * variable
        super().update_step(gradient, variable, learning_rate)


class _Rates(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, and then a cosine or a constant, as a table.

    Keras evaluates a schedule anew for each weight that decays. With `CosineDecay`'s branch that
    takes seconds to trace, and a part of every step.
    """

    def __init__(self, stage: SegmenterRecipe | ClassifierRecipe) -> None:
        total = int(stage.steps) * stage.epochs
        warmup = int(total * stage.warmup)
        angles = np.linspace(0, np.pi * (stage.schedule == "cosine"), total - warmup + 1)
        shares = np.append(np.linspace(0, 1, warmup, endpoint=False), (1 + np.cos(angles)) / 2)
        self._rates = keras.ops.convert_to_tensor(float(stage.learning_rate) * shares, "float32")

    def __call__(self, step: Any) -> Any:
        return self._rates[keras.ops.minimum(step, len(self._rates) - 1)]


def build_optimizer(
    stage: SegmenterRecipe | ClassifierRecipe, precision: str = "float32"
) -> keras.optimizers.Optimizer:
    rate = _Rates(stage)
    if stage.optimizer == "sgd":
        optimizer = _PenalisedSGD(rate, stage.weight_decay)
    else:
        optimizer = keras.optimizers.AdamW(rate, weight_decay=stage.weight_decay)
    # float16 is too coarse for small gradients unless the loss is scaled up.
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "float16" else optimizer
