"""The optimiser and learning-rate schedule that a stage's recipe names."""

from typing import Any

import keras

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


def build_optimizer(
    stage: SegmenterRecipe | ClassifierRecipe, precision: str = "float32"
) -> keras.optimizers.Optimizer:
    total, peak = int(stage.steps) * stage.epochs, float(stage.learning_rate)
    warmup = int(total * stage.warmup)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0 if warmup else peak,
        total - warmup,
        alpha=float(stage.schedule == "constant"),
        warmup_target=peak if warmup else None,
        warmup_steps=warmup,
    )
    if stage.optimizer == "sgd":
        optimizer = _PenalisedSGD(rate, stage.weight_decay)
    else:
        optimizer = keras.optimizers.AdamW(rate, weight_decay=stage.weight_decay)
    # float16 is too coarse for small gradients unless the loss is scaled up.
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "float16" else optimizer
