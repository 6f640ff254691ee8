"""Opening an exported folder as a model."""

import hashlib
import json
import os
import re
from pathlib import Path

import numpy as np

from cdw_keras._core.errors import UserError
from cdw_keras._core.parsing import read_json
from cdw_keras.artifacts.formats import FORMATS, file_name, is_exported
from cdw_keras.artifacts.manifest import REMEDY, SPEC_FILE, find_export, read_spec
from cdw_keras.artifacts.run import Run
from cdw_keras.runtime.backends import Network
from cdw_keras.runtime.calibration import CALIBRATION_FILE, Calibration
from cdw_keras.runtime.pipeline import Model
from cdw_keras.runtime.spec import FEATURE_SET, Spec

CHECKS_FILE = "checks.json"
_CPU_INFO = Path("/proc/cpuinfo")
_SMALL = 5e6  # parameters; above this, four times the memory is too high a price


class _WithStoredFeatures(Network):
    """A network's logits, with the features of the file that an earlier release calibrated."""

    def __init__(self, network: Network, stored: Network) -> None:
        self._network, self._stored = network, stored
        self.input_shape, self.channels = network.input_shape, network.channels

    def outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        return [self._network(batch), *self._stored.outputs(batch)[1:]]


def weights_file(export: Path, stage: str, weights: str) -> Path:
    """A stage's file. The Keras ones lie in the run, beside its export."""
    name, run = file_name(stage, weights), Run.around(export)
    for folder in (export, run.folder) if run else (export,):
        if (folder / name).exists():
            return folder / name
    remedy = "Give the run folder, which holds the Keras weights." if weights == "keras" else REMEDY
    raise UserError(f"{export / name} is missing. {remedy}")


def _checked(path: Path, spec: Spec) -> Path:
    if not path.exists():
        raise UserError(f"{path} is missing. {REMEDY}")
    # A flipped byte in the weights would load and give wrong answers.
    expected = spec.sha256.get(path.name)
    if expected and hashlib.sha256(path.read_bytes()).hexdigest() != expected:
        raise UserError(f"{path} is damaged: its checksum differs from {SPEC_FILE}. {REMEDY}")
    return path


def _fastest(folder: Path, spec: Spec) -> str:
    """The export's default, or float32 where that is faster and has passed the gate too.

    AVX2 has no 8-bit dot product. A rule, unlike a timing, gives a machine one answer every time.
    """
    flags = set(re.findall(r"\bavx\w*", _CPU_INFO.read_text())) if _CPU_INFO.exists() else set()
    slow = spec.default_weights == "int8" and flags == {"avx", "avx2"}
    present = all((folder / file_name(stage, "float32")).exists() for stage in spec.input_shapes)
    if not (slow and present and spec.provenance.get("parameters", 0) <= _SMALL):
        return spec.default_weights
    checks = read_json(folder / CHECKS_FILE, REMEDY) if (folder / CHECKS_FILE).exists() else {}
    return "int8" if checks.get("float32", {}).get("shortfalls") else "float32"


def open_model(
    model: str | os.PathLike[str], threads: int | None, weights: str | None, delegate: str | None
) -> Model:
    """See `cdw_keras.load`."""
    if threads is not None and threads < 1:
        raise UserError(f"threads must be 1 or more, not {threads}.")
    folder = find_export(model)
    spec = read_spec(folder)
    weights = weights or (spec.default_weights if delegate else _fastest(folder, spec))
    offered = [name for name in FORMATS if is_exported(spec, name) or not FORMATS[name].backend]
    if weights not in offered:
        optional = weights in FORMATS and FORMATS[weights].extra
        raise UserError(
            f"{folder} has no {weights!r} weights. Choose from: {', '.join(offered)}."
            + f" Or export its run with --format {weights}." * bool(optional)
        )

    def opened(stage: str, weights: str) -> Network:
        path, shape = _checked(weights_file(folder, stage, weights), spec), spec.input_shapes[stage]
        network: Network = FORMATS[weights].opener().open_network(path, shape, threads, delegate)
        if network.input_shape != shape:
            raise UserError(f"{path} does not take the input that {SPEC_FILE} states. {REMEDY}")
        return network

    networks = {stage: opened(stage, weights) for stage in spec.input_shapes}
    if networks["classifier"].channels != len(spec.labels):
        raise UserError(f"{folder / SPEC_FILE} lists the wrong number of labels. {REMEDY}")
    calibration = None
    if CALIBRATION_FILE in spec.sha256:
        content = _checked(folder / CALIBRATION_FILE, spec).read_bytes()
        calibration = Calibration.from_dict(json.loads(content))
        if spec.feature_set != FEATURE_SET and not FORMATS[weights].backend:
            stored = opened("classifier", "float32")
            networks["classifier"] = _WithStoredFeatures(networks["classifier"], stored)
    return Model(spec, networks, weights, calibration)
