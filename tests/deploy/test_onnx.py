import json
import shutil
import sys

import keras
import numpy as np
import pytest
from helpers import COLOURS, OFFLINE, python, save, texture

import cdw_keras
from cdw_keras.artifacts import formats
from cdw_keras.deploy import export, job
from cdw_keras.deploy.formats import native, onnx
from cdw_keras.export import main
from cdw_keras.runtime.backends.onnx import OnnxNetwork


def test_onnx_passes_the_gate_and_predicts_without_tensorflow(classified, tmp_path, monkeypatch):
    run = shutil.copytree(classified, tmp_path / "run")
    with pytest.raises(cdw_keras.UserError, match="--format onnx"):
        cdw_keras.load(run, weights="onnx")
    save(run / "export/classifier.onnx", "my own conversion")
    assert "onnx" not in job._written([], run / "export", huge=False)
    main(["--model", str(run), "--format", "onnx"])
    assert "onnx" in job._written([], run / "export", huge=False)
    assert json.loads((run / "export/checks.json").read_text())["onnx"]["shortfalls"] == []
    photo = texture(1, colour=COLOURS["=1+1"])
    (ours,), (theirs,) = (cdw_keras.load(run, 1, w).predict(photo) for w in ("float32", "onnx"))
    assert theirs.probabilities == pytest.approx(ours.probabilities, abs=1e-4)
    assert theirs.novelty == pytest.approx(ours.novelty, abs=1e-3)
    options = ["--model", run, "--weights", "onnx", save(tmp_path / "a.png", photo), "--out", "o"]
    environment = OFFLINE | {"CDW_KERAS_VERBOSE": "1"}
    done = python("-X", "importtime", "-m", "cdw_keras.predict", *options, env=environment)
    assert done.returncode == 0 and "onnxruntime" in done.stderr
    assert " tensorflow\n" not in done.stderr
    with pytest.raises(cdw_keras.UserError, match="delegate"):
        cdw_keras.load(run, weights="onnx", delegate="any.so")

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "cdw_keras.runtime.backends.onnx")
    assert "onnx" not in formats.device_formats(cdw_keras.load(run).spec)
    with pytest.raises(cdw_keras.UserError, match=r"\.\[onnx\]"):
        cdw_keras.load(run, weights="onnx")


def test_an_unknown_format_is_refused(classified):
    with pytest.raises(cdw_keras.UserError, match="'coreml' is unknown"):
        export(classified, formats=["coreml"])


def small_segmenter(activation):
    pixels = keras.Input((16, 24, 3))
    maps = keras.layers.Conv2D(4, 3, 2, activation=activation)(pixels / 128)
    return keras.Model(pixels, keras.layers.UpSampling2D(interpolation="bilinear")(maps))


def test_gelu_and_enlarging_agree_with_keras(tmp_path):
    network, pixels = small_segmenter("gelu"), texture(0, (16, 24))[None]
    onnx.write(network, (16, 24, 3), "onnx", [], tmp_path / "a.onnx")
    logits = OnnxNetwork((tmp_path / "a.onnx").read_bytes())(pixels)
    np.testing.assert_allclose(logits, native.as_network(network, (16, 24, 3))(pixels), atol=1e-4)


def test_an_operator_that_onnx_lacks_is_named(tmp_path):
    network = small_segmenter(keras.ops.erfinv)
    with pytest.raises(cdw_keras.UserError, match="Erfinv"):
        onnx.write(network, (16, 24, 3), "onnx", [], tmp_path / "a.onnx")
