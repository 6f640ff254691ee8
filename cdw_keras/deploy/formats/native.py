"""Running a run's own Keras files, and TensorFlow functions in general."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cdw_keras.data.batches import never_alone
from cdw_keras.models.graph import for_export
from cdw_keras.models.weights import load_network
from cdw_keras.runtime.backends import Network


def serving_function(network: keras.Model, shape: tuple[int, int, int]) -> Any:
    """Maps uint8 `pixels` to `logits`, and a classifier's `features0`, `features1` and so on."""
    network = for_export(network, shape)

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), tf.uint8, "pixels")])
    def serve(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, *rest = keras.tree.flatten(network(tf.cast(pixels, tf.float32), training=False))
        return {"logits": logits} | {f"features{index}": value for index, value in enumerate(rest)}

    return serve


class FunctionNetwork(Network):
    """`owner` holds the function's variables, which would otherwise be freed."""

    def __init__(self, function: Any, owner: Any = None) -> None:
        self._function, self._owner = function, owner
        self.input_shape = tuple(function.input_signature[0].shape[1:])
        self.channels = function.get_concrete_function().structured_outputs["logits"].shape[-1]

    def outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        named = self._function(pixels=tf.constant(never_alone(batch)))
        names = ["logits", *sorted(named.keys() - {"logits"})]
        return [named[name].numpy()[: len(batch)] for name in names]


def as_network(network: keras.Model, shape: tuple[int, int, int]) -> Network:
    return FunctionNetwork(serving_function(network, shape))


def open_network(path: Path, shape: tuple[int, int, int], *_: Any) -> Network:
    return as_network(load_network(path), shape)
