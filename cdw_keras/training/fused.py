"""Training with TensorFlow's fused BatchNorm kernel.

Keras 3 spells BatchNorm out in a dozen elementwise operations, each a pass over the activations.
"""

from typing import Any

import keras
import tensorflow as tf


class _FusedNorm(keras.layers.Layer):
    """Computes what `norm` does, on its weights."""

    def __init__(self, norm: keras.layers.BatchNormalization) -> None:
        super().__init__(name=norm.name, dtype=norm.dtype_policy)
        self.norm = norm

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        norm = self.norm
        learning = bool(training and norm.trainable)
        statistics = (norm.moving_mean, norm.moving_variance)
        outputs, *updated = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            *map(tf.convert_to_tensor, (norm.gamma, norm.beta, *statistics)),
            epsilon=norm.epsilon,
            is_training=learning,
        )
        if learning:
            for moving, value in zip(statistics, updated, strict=True):
                moving.assign(norm.momentum * moving + (1 - norm.momentum) * value)
        return outputs


def with_fused_norms(model: keras.Model) -> keras.Model:
    """A twin of a functional model that shares its weights and trains faster."""

    def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if (
            type(layer) is keras.layers.BatchNormalization
            and (layer.center and layer.scale and layer.axis in (-1, 3))
            and len(args[0].shape) == 4
            and not any(kwargs.values())
        ):
            return _FusedNorm(layer)(args[0])
        return layer(*args, **kwargs)

    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call)
