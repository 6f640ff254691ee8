"""Writing a run's exported folder, with every format run and compared on validation data."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import cdw_keras
from cdw_keras._core.errors import UserError
from cdw_keras._core.files import write_json
from cdw_keras._core.locks import locked
from cdw_keras.artifacts.formats import FORMATS, device_formats, file_name, is_exported
from cdw_keras.artifacts.loading import CHECKS_FILE
from cdw_keras.artifacts.manifest import EXPORT_FOLDER, SPEC_FILE, read_spec, write_spec
from cdw_keras.artifacts.run import Run
from cdw_keras.artifacts.seen import Seen
from cdw_keras.checking.saved import saved_dataset
from cdw_keras.data.augment import Augment
from cdw_keras.data.dataset import Dataset, Sample
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.readers import Data
from cdw_keras.data.scenes import Scenes
from cdw_keras.deploy import gate
from cdw_keras.deploy.calibrating import calibrate, detection_counts, thinned
from cdw_keras.deploy.describing import describe
from cdw_keras.deploy.phones import for_mediapipe
from cdw_keras.deploy.thresholds import choose_min_objectness
from cdw_keras.evaluation.matching import compare
from cdw_keras.evaluation.metrics import summarise
from cdw_keras.masking import outline_boxes
from cdw_keras.runtime.calibration import CALIBRATION_FILE, Calibration
from cdw_keras.runtime.pipeline import Model
from cdw_keras.runtime.spec import Spec

# Each range follows its most extreme value, so further images only coarsen the steps of int8.
_CALIBRATION_IMAGES = {"segmenter": 48, "classifier": 64}
_GLANCE = 40  # images that calibrate and check a large network, at a tenth of a second each
_HOPELESS = 0.15  # a loss that needs no further images to confirm it
_HUGE = 80_000_000  # parameters, from which converting to int8 or float32 takes over 4 GB
log = logging.getLogger(__name__)


def export(
    run: str | os.PathLike[str], data: Data | None = None, formats: Collection[str] = ()
) -> Path:
    """Write a run's exported folder again, with every format checked against Keras.

    Args:
        run: A run folder.
        data: The place of its data, if that has moved.
        formats: Optional ones to write too, such as "onnx". One that the folder has stays.

    Returns:
        The exported folder. An earlier one is replaced only once the new one is complete.

    Example:
        >>> from cdw_keras.deploy import export
        >>> export("runs/mine").name
        'export'
    """
    opened = Run.open(Path(run).expanduser())
    for name in formats:
        if name not in FORMATS:
            raise UserError(f"The format {name!r} is unknown. Choose from: {', '.join(FORMATS)}.")
        FORMATS[name].writer()  # A missing library should not wait for the other formats.
    with locked(opened.folder):
        return export_run(opened, with_outlines(saved_dataset(opened, data)), formats=formats)


def with_outlines(dataset: Dataset, review: Path | None = None) -> Dataset:
    """Outline the boxes that shape a model. Test boxes are only scored, and as boxes."""
    shaping = tuple(sample for sample in dataset.samples if sample.split != "test")
    drawn = {s.name: s for s in outline_boxes(replace(dataset, samples=shaping), review).samples}
    return replace(dataset, samples=tuple(drawn.get(s.name, s) for s in dataset.samples))


def export_run(
    run: Run,
    dataset: Dataset,
    networks: Mapping[str, Any] | None = None,
    formats: Collection[str] = (),
) -> Path:
    from cdw_keras.deploy.formats.native import as_network  # These import TensorFlow, slowly.
    from cdw_keras.models.blocks import is_large
    from cdw_keras.models.weights import load_network

    spec = describe(run, dataset)
    networks = networks or {s: load_network(run.keras_file(s)) for s in spec.input_shapes}
    large = {stage for stage, network in networks.items() if is_large(network)}
    target = run.folder / EXPORT_FOLDER
    huge = networks["classifier"].count_params() > _HUGE and not spec.segmenter
    written = _written(formats, target, huge)
    log.info("Exporting %s, and checking each on the validation split", ", ".join(written))
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=run.folder) as staging:
        folder = Path(staging)
        spec = _write_weights(spec, networks, large, dataset.split("train"), written, folder)
        write_spec(folder, spec)
        unseen = _without_leaks(dataset, run)
        if spec.segmenter and spec.segmenter.min_objectness is None:
            unfiltered = cdw_keras.load(folder, weights="float32")
            threshold = choose_min_objectness(compare(unfiltered, unseen.split("val")))
            spec = replace(spec, segmenter=replace(spec.segmenter, min_objectness=threshold))
            write_spec(folder, spec)

        reference = {s: as_network(networks[s], shape) for s, shape in spec.input_shapes.items()}
        checks = _check(Model(spec, reference, "keras"), written, folder, dataset, bool(large))
        usual = (name for name in device_formats(spec) if not FORMATS[name].extra)
        passed = [name for name in usual if not checks[name]["shortfalls"]]
        if not passed:
            reasons = "; ".join(checks["float16"]["shortfalls"])
            raise UserError(f"No TFLite export of {run.folder} matches Keras ({reasons}).")
        spec = replace(spec, default_weights=passed[0])
        if len(spec.labels) > 1:
            spec = _calibrated(spec, folder, run, unseen, "classifier" in large)
        if not spec.segmenter and CALIBRATION_FILE in spec.sha256:
            spec = _for_phones(spec, folder)
        write_spec(folder, spec)
        write_json(folder / CHECKS_FILE, checks)
        Seen.of_run(run).write(folder)
        target.mkdir(exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == SPEC_FILE):
            if path.is_dir():
                shutil.rmtree(target / path.name, ignore_errors=True)
            path.replace(target / path.name)  # One by one, so that the user's own files stay.
    for name, check in checks.items():
        if check["shortfalls"]:
            said = "; ".join(check["shortfalls"])
            if name in formats:
                log.warning("%s does not match Keras: %s", name, said)
            else:
                log.info("  %s is not the default: %s", name, said)
    log.info("Exported to %s, with %s as the default", target, passed[0])
    return target


def _write_weights(
    spec: Spec,
    networks: Mapping[str, Any],
    large: set[str],
    samples: list[Sample],
    written: list[str],
    folder: Path,
) -> Spec:
    """Write each format, and return a spec that lists the files."""
    checksums = {}
    for stage, shape in spec.input_shapes.items():
        count = _GLANCE if stage in large else _CALIBRATION_IMAGES[stage]
        examples = _examples(spec, stage, samples, count, folder)
        for weights in written:
            path = folder / file_name(stage, weights)
            FORMATS[weights].writer().write(networks[stage], shape, weights, examples, path)
            if FORMATS[weights].backend:
                checksums[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    size = {"parameters": sum(network.count_params() for network in networks.values())}
    return replace(spec, sha256=checksums, provenance=spec.provenance | size)


def _written(asked: Collection[str], target: Path, huge: bool) -> list[str]:
    """An optional format that an earlier export wrote is written again, or it would drop out."""
    kept = []
    with contextlib.suppress(UserError):  # There may be none, or a damaged one.
        kept = device_formats(read_spec(target))
    optional = {name for name in FORMATS if FORMATS[name].extra}
    optional |= {"int8", "float32"} if huge else set()
    return [name for name in FORMATS if name not in {"keras", *optional.difference(asked, kept)}]


def _for_phones(spec: Spec, folder: Path) -> Spec:
    """Put the labels and the temperature into the TFLite files, and return their new checksums."""
    calibration = Calibration.from_dict(json.loads((folder / CALIBRATION_FILE).read_bytes()))
    checksums = {}
    for path in folder.glob("*.tflite"):
        content = for_mediapipe(path.read_bytes(), spec.labels, calibration.temperature)
        path.write_bytes(content)
        checksums[path.name] = hashlib.sha256(content).hexdigest()
    return replace(spec, sha256=spec.sha256 | checksums)


def _without_leaks(dataset: Dataset, run: Run) -> Dataset:
    """A model is surer of its training images' look-alikes, so they may set no threshold."""
    leaking = run.leaking()
    samples = tuple(s for s in dataset.samples if s.split != "val" or s.name not in leaking)
    clean = replace(dataset, samples=samples)
    if clean.taught("val") & set(run.labels):
        return clean
    log.warning("Every validation image resembles a training one, so the confidence is too high.")
    return dataset


def _calibrated(spec: Spec, folder: Path, run: Run, dataset: Dataset, large: bool) -> Spec:
    """Write the calibration, and return a spec that lists it."""
    formats = dict.fromkeys((spec.default_weights, "float32"))
    models = [cdw_keras.load(folder, weights=name) for name in formats if is_exported(spec, name)]
    networks = [model.networks["classifier"] for model in models]
    augment = Augment(**run.recipe["classifier"]["augment"])
    calibration = calibrate(networks, spec, dataset, augment, run.folder, large)
    if spec.segmenter:
        models[0].calibration = calibration
        images = compare(models[0], thinned(dataset.split("val"), _GLANCE if large else 1000))
        calibration = replace(calibration, detection=detection_counts(images, spec.labels))
    content = json.dumps(calibration.to_dict(), separators=(",", ":")).encode()
    (folder / CALIBRATION_FILE).write_bytes(content)
    checksum = hashlib.sha256(content).hexdigest()
    return replace(spec, sha256=spec.sha256 | {CALIBRATION_FILE: checksum})


def _examples(
    spec: Spec, stage: str, samples: list[Sample], count: int, scratch: Path
) -> list[np.ndarray]:
    """Real training inputs, drawn evenly from the split, which set int8's ranges."""

    def spread(length: int) -> list[int]:
        return np.linspace(0, length - 1, min(count, length)).astype(int).tolist()

    samples = [s for s in samples if any(not outline.disputed for outline in s.outlines)]
    samples = [samples[index] for index in spread(len(samples))]
    source: Scenes | Pieces
    if stage == "segmenter" and spec.segmenter:
        source = Scenes(samples, spec.input_shapes[stage][:2], scratch, spec.segmenter.keep_aspect)
    else:
        source = Pieces(samples, spec.labels, spec.classifier, scratch=scratch)
    return [source.whole(index)[0] for index in spread(len(source))]


def _check(
    reference: Model, written: list[str], folder: Path, dataset: Dataset, large: bool
) -> dict[str, Any]:
    """Each format against Keras. Of a large model only the first needs all of validation."""
    whole, first = dataset.split("val"), written[0]

    def against_keras(formats: list[str], samples: list[Sample]) -> dict[str, Any]:
        def scored(model: Model) -> dict[str, Any]:
            return summarise(compare(model, samples), model.labels, dataset.outlined, 0)

        # Each is closed before the next opens: together they would fill a laptop's memory.
        scores = {"keras": scored(reference)}
        scores |= {name: scored(cdw_keras.load(folder, weights=name)) for name in formats}
        return {
            name: {
                "images": len(samples),
                "scores": {key: values[key]["value"] for key in gate.METRICS if key in values},
                "shortfalls": gate.shortfalls(scores["keras"], values),
            }
            for name, values in scores.items()
        }

    samples = thinned(whole, _GLANCE) if large else whole
    checks = against_keras(written[::-1], samples)
    before, after = (checks[name]["scores"]["accuracy"] or 0 for name in ("keras", first))
    if len(samples) < len(whole) and before - after < _HOPELESS:
        checks |= against_keras([first], whole)
    return checks
