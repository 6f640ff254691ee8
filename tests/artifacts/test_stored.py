"""What earlier releases stored still opens, and a stranger's files run none of their code."""

import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, python, rows, save

import cdw_keras
from cdw_keras import UserError
from cdw_keras.artifacts.manifest import BUNDLED
from cdw_keras.artifacts.run import Run
from cdw_keras.data.synthetic import render_scene
from cdw_keras.evaluation.job import evaluate
from cdw_keras.models.weights import load_network
from cdw_keras.runtime.region import Region
from cdw_keras.training import load_recipe, train


def unpacked(version, folder):
    """A run on synthetic scenes with tiny networks, as the release of that format wrote it."""
    shutil.unpack_archive(ROOT / f"tests/stored/run-format-{version}.zip", folder / "run")
    return folder / "run"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_run_opens_whole(tmp_path, version):
    run = unpacked(version, tmp_path)
    assert json.loads((run / "run.json").read_text())["format_version"] == version
    for weights, stored in json.loads((run / "export/checks.json").read_text()).items():
        scores = evaluate(run, run / "data", "val", weights)
        assert scores["images"] == sum(row["split"] == "val" for row in rows(run / "splits.csv"))
        assert scores["iou"]["value"] == pytest.approx(stored["scores"]["iou"], abs=0.02)
    assert load_recipe(run / "recipe.toml").segmenter.filters == (8, 16)
    assert train(out=run, resume=True).finished


@pytest.mark.parametrize("weights", ["keras", "savedmodel"])
def test_a_stored_calibration_gets_the_features_that_it_was_fitted_to(tmp_path, weights):
    run, rgb = unpacked(3, tmp_path), render_scene(5, (128, 128))[0]
    regions = [Region((20, 20, 70, 90), np.ones((70, 50), bool), rgb.shape[:2])]
    found, stored = (
        cdw_keras.load(run, weights=w).assess(rgb, regions) for w in (weights, "float32")
    )
    np.testing.assert_allclose(found[1], stored[1], atol=0.01)


COMMANDS = """
import sys
from pathlib import Path
from cdw_keras import evaluate, export, predict, train

run = sys.argv[1]
assert not export.main(["--model", run])
assert not evaluate.main(["--model", run, "--data", f"{run}/data"])
assert not predict.main(["--model", run, f"{run}/data/test", "--out", f"{run}-results"])
if sys.argv[2] == "1":  # the longest way up, cut off before its classifier was trained
    for name in ("metrics.json", "classifier.keras"):
        Path(run, name).unlink()
    assert not train.main(["--out", run, "--resume"])
"""


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_commands_take_a_stored_run_in_a_fresh_process(tmp_path, version):
    run = unpacked(version, tmp_path)
    before, stored = cdw_keras.load(run), (run / "run.json").read_bytes()
    assert (before.calibration is None) == (version == 1)
    done = python("-c", COMMANDS, run, version)
    assert done.returncode == 0, done.stderr[-2000:]
    after = cdw_keras.load(run)
    assert after.calibration and after.spec.classifier == before.spec.classifier
    assert (after.labels, after.spec.input_shapes) == (before.labels, before.spec.input_shapes)
    assert Run.open(run).finished and (run / "run.json").read_bytes() == stored


def test_a_newer_run_is_refused_by_name(tmp_path):
    run = unpacked(2, tmp_path)
    save(run / "run.json", json.loads((run / "run.json").read_text()) | {"format_version": 99})
    with pytest.raises(UserError, match="run.json has format version 99"):
        Run.open(run)


def test_a_keras_file_with_code_in_it_is_refused(tmp_path):
    pixels = keras.Input((1,))
    keras.Model(pixels, keras.layers.Lambda(lambda x: x + 1)(pixels)).save(tmp_path / "a.keras")
    with (
        zipfile.ZipFile(tmp_path / "a.keras") as old,
        zipfile.ZipFile(tmp_path / "b.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"keras.layers"', b'"this"'))
    for name in ("a", "b"):
        with pytest.raises(UserError, match="never run"):
            load_network(tmp_path / f"{name}.keras")
    assert "this" not in __import__("sys").modules


def test_a_saved_model_that_writes_files_is_refused(tmp_path):
    export, mark = shutil.copytree(BUNDLED / "belt", tmp_path / "export"), tmp_path / "mark"
    module = tf.Module()

    @tf.function
    def inner():
        tf.io.write_file(str(mark), "ran")

    @tf.function(input_signature=[tf.TensorSpec(None, tf.uint8, "pixels")])
    def serve(pixels):
        inner()
        return {"logits": tf.constant(np.zeros(1))}

    module.serving_default = serve
    tf.saved_model.save(module, export / "saved_model/segmenter")
    with pytest.raises(UserError, match="WriteFile"):
        cdw_keras.load(export, weights="savedmodel")
    assert not mark.exists()
