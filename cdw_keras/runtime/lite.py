"""Running TFLite files with LiteRT."""

import hashlib
import os

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from cdw_keras.errors import UserError
from cdw_keras.runtime.pipeline import Model
from cdw_keras.runtime.spec import REMEDY, SPEC_FILE, Spec, find_export, lite_name


def default_threads() -> int:
    return min(cv2.getNumberOfCPUs(), 4)  # OpenCV's count honours affinity and container quotas.


class LiteNetwork:
    """A TFLite network, called like a Keras model."""

    def __init__(self, content: bytes, threads: int | None = None) -> None:
        self._interpreter = Interpreter(
            model_content=content, num_threads=threads or default_threads()
        )
        self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        (self._output,) = self._interpreter.get_output_details()
        self._batch = 1
        self.input_shape = tuple(self._input["shape"][1:].tolist())
        self.channels = int(self._output["shape"][-1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if len(batch) != self._batch:  # One call for all crops keeps the threads busier.
            self._interpreter.resize_tensor_input(self._input["index"], batch.shape)
            self._interpreter.allocate_tensors()
            self._batch = len(batch)
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()
        logits = self._interpreter.get_tensor(self._output["index"]).astype(np.float32, copy=False)
        scale, zero_point = self._output["quantization"]
        if scale:
            logits -= zero_point
            logits *= scale
        return logits


def load_lite(model: str | os.PathLike[str], threads: int | None, weights: str | None) -> Model:
    """See `cdw_keras.load`."""
    if threads is not None and threads < 1:
        raise UserError(f"threads must be 1 or more, not {threads}.")
    folder = find_export(model)
    spec = Spec.read(folder)
    weights = weights or spec.default_weights
    if weights not in spec.lite_formats:
        raise UserError(
            f"{folder} has no {weights!r} weights. Choose from: {', '.join(spec.lite_formats)}."
        )
    networks = {}
    for stage, shape in spec.input_shapes.items():
        path = folder / lite_name(stage, weights)
        if not path.is_file():
            raise UserError(f"{path} is missing. {REMEDY}")
        content = path.read_bytes()
        # A flipped byte in the weights would load and give wrong answers.
        if hashlib.sha256(content).hexdigest() != spec.sha256.get(path.name):
            raise UserError(f"{path} is damaged: its checksum differs from {SPEC_FILE}. {REMEDY}")
        networks[stage] = LiteNetwork(content, threads)
        if networks[stage].input_shape != shape:
            raise UserError(f"{path} does not take the input that {SPEC_FILE} states. {REMEDY}")
    if networks["classifier"].channels != len(spec.labels):
        raise UserError(f"{folder / SPEC_FILE} lists the wrong number of labels. {REMEDY}")
    return Model(spec, networks, weights)
