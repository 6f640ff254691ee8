"""Converting a Keras network to TFLite, with built-in operators only and uint8 pixels in."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from cdw_keras.models.blocks import is_large
from cdw_keras.models.graph import for_export


def write(
    network: keras.Model,
    shape: tuple[int, int, int],
    weights: str,
    examples: Sequence[np.ndarray],
    path: Path,
) -> None:
    path.write_bytes(convert(network, shape, weights, examples))


def convert(
    network: keras.Model,
    shape: tuple[int, int, int],
    weights: str,
    calibration: Sequence[np.ndarray] = (),
) -> bytes:
    """A TFLite file whose first output is the logits. "int8" needs images as `calibration`."""
    # A classifier gets all crops at once; with a fixed batch the converter may build that in.
    batch = None if len(network.output_shape) == 2 else 1
    network = for_export(network, shape)
    # The converter spends most of its time on saving and loading variables. Constants spare it
    # that, but it holds many copies of them.
    owner, large = tf.Module(), is_large(network)
    owner.weights = [variable.value for variable in network.variables if large]
    constants = [(variable, variable.numpy()) for variable in network.variables if not large]

    @tf.function(autograph=False)
    def serve(pixels: tf.Tensor) -> list[tf.Tensor]:
        with keras.StatelessScope(constants):
            return network(tf.cast(pixels, tf.float32), training=False)

    pixels = tf.TensorSpec((batch, *shape), tf.float32 if weights == "int8" else tf.uint8, "pixels")
    traced = serve.get_concrete_function(pixels)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if weights != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if weights == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if weights == "int8":
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
        converter.inference_output_type = tf.int8
        converter.representative_dataset = lambda: _full_range(calibration)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return _in_order(converter.convert())


def _in_order(content: bytes) -> bytes:
    """The converter shuffles the outputs. Their names in the signature still tell the order."""
    ordered = bytearray(content)
    model = schema.Model.GetRootAs(ordered)
    signature = model.SignatureDefs(0)
    named = sorted(
        map(signature.Outputs, range(signature.OutputsLength())), key=schema.TensorMap.Name
    )
    model.Subgraphs(0).OutputsAsNumpy()[:] = [output.TensorIndex() for output in named]
    return bytes(ordered)


def _full_range(images: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """One black and one white pixel fix the input's scale at 1, so that raw pixels are right."""
    for index, image in enumerate(images):
        batch = image[None].astype(np.float32)
        if not index:
            batch[0, 0, 0], batch[0, 0, 1] = 0, 255
        yield [batch]
