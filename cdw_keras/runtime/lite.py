"""Running TFLite files with LiteRT."""

import ctypes
import hashlib
import json
import os
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

from cdw_keras.errors import UserError
from cdw_keras.runtime.calibration import CALIBRATION_FILE, Calibration
from cdw_keras.runtime.pipeline import Model
from cdw_keras.runtime.spec import REMEDY, SPEC_FILE, Spec, find_export, lite_name
from cdw_keras.runtime.threads import default_threads


class LiteNetwork:
    """A TFLite network, called like a Keras model."""

    def __init__(
        self, content: bytes, threads: int | None = None, delegate: str | None = None
    ) -> None:
        try:
            if delegate:
                ctypes.CDLL(delegate)  # LiteRT prints a traceback for one that is missing.
            self._interpreter = Interpreter(
                model_content=content,
                num_threads=threads or default_threads(),
                experimental_delegates=[load_delegate(delegate)] if delegate else None,
            )
            self._interpreter.allocate_tensors()
        except (OSError, ValueError, AttributeError, RuntimeError) as error:
            if not delegate:
                raise
            raise UserError(
                f"The delegate {delegate} cannot be used ({error}). Give the library of a LiteRT "
                "external delegate, or leave the option out."
            ) from error
        (self._input,) = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self._batch = 1
        self._resizable = not delegate  # Accelerators compile a network for one input shape.
        self.input_shape = tuple(self._input["shape"][1:].tolist())
        self.channels = int(self._outputs[0]["shape"][-1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self.outputs(batch)[0]

    def outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        """The logits, and after them a classifier's features."""
        if len(batch) > 1 and not self._resizable:
            singles = [self.outputs(image[None]) for image in batch]
            return [np.concatenate(parts) for parts in zip(*singles, strict=True)]
        if len(batch) != self._batch:  # One call for all crops keeps the threads busier.
            self._interpreter.resize_tensor_input(self._input["index"], batch.shape)
            self._interpreter.allocate_tensors()
            self._batch = len(batch)
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()
        results = []
        for output in self._outputs:
            values = self._interpreter.get_tensor(output["index"]).astype(np.float32, copy=False)
            scale, zero_point = output["quantization"]
            if scale:
                values -= zero_point
                values *= scale
            results.append(values)
        return results


def _read_checked(path: Path, spec: Spec) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} is missing. {REMEDY}")
    content = path.read_bytes()
    # A flipped byte in the weights would load and give wrong answers.
    if hashlib.sha256(content).hexdigest() != spec.sha256.get(path.name):
        raise UserError(f"{path} is damaged: its checksum differs from {SPEC_FILE}. {REMEDY}")
    return content


def load_lite(
    model: str | os.PathLike[str], threads: int | None, weights: str | None, delegate: str | None
) -> Model:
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
        networks[stage] = LiteNetwork(_read_checked(path, spec), threads, delegate)
        if networks[stage].input_shape != shape:
            raise UserError(f"{path} does not take the input that {SPEC_FILE} states. {REMEDY}")
    if networks["classifier"].channels != len(spec.labels):
        raise UserError(f"{folder / SPEC_FILE} lists the wrong number of labels. {REMEDY}")
    calibration = None
    if CALIBRATION_FILE in spec.sha256:
        content = _read_checked(folder / CALIBRATION_FILE, spec)
        calibration = Calibration.from_dict(json.loads(content))
    return Model(spec, networks, weights, calibration)
