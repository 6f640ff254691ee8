import json
import sys
import zipfile

import numpy as np
import pytest
from helpers import python, save, texture

import cdw_keras
from cdw_keras.artifacts.manifest import BUNDLED
from cdw_keras.deploy.phones import for_mediapipe
from cdw_keras.runtime.backends.lite import LiteNetwork
from cdw_keras.runtime.calibration import softmax
from cdw_keras.runtime.geometry import crops
from cdw_keras.runtime.region import Region

CLASSIFY = """
import json, sys, mediapipe as mp
with mp.tasks.vision.ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    result = classifier.classify(mp.Image.create_from_file(sys.argv[2]))
print(json.dumps({c.category_name: c.score for c in result.classifications[0].categories}))
"""


@pytest.mark.parametrize("weights", ["int8", "float32"])
def test_the_labels_go_in_and_no_answer_changes(tmp_path, weights):
    content = (BUNDLED / f"belt/classifier-{weights}.tflite").read_bytes()
    (path := tmp_path / "a.tflite").write_bytes(for_mediapipe(content, ["a", "ü", "木"], 1.5))
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt").decode() == "a\nü\n木"
    networks = LiteNetwork(content), LiteNetwork(path.read_bytes())
    batch = np.stack([texture(seed, networks[0].input_shape[:2]) for seed in range(3)])
    (before, *features), (after, *same) = (network.outputs(batch) for network in networks)
    np.testing.assert_allclose(np.exp(after / 1.5), softmax(before / 1.5), atol=1e-5)
    np.testing.assert_allclose(np.hstack(same), np.hstack(features), atol=1e-5)


@pytest.mark.network
def test_mediapipe_gives_the_packages_probabilities(classified, tmp_path):
    """MediaPipe gets an environment of its own, since it brings another OpenCV."""
    other = tmp_path / "env/bin/python"
    install = ["pip", "install", "mediapipe", "-p"]
    for step in (["venv", "-p", sys.executable, other.parents[1]], [*install, other]):
        done = python("-m", "uv", *step)
        assert done.returncode == 0, done.stderr
    files = [BUNDLED / "household/classifier-float16.tflite", *classified.glob("export/*.tflite")]
    for file in files:
        model = cdw_keras.load(file.parent, weights=file.stem.partition("-")[2])
        photo, stage = texture(3), model.spec.classifier
        whole = [Region.whole(*photo.shape[:2])]
        (shown,) = crops(photo, whole, stage.size, stage.margin, stage.hide, stage.keep_aspect)
        done = python("-c", CLASSIFY, file, save(tmp_path / "a.png", shown), executable=other)
        assert done.returncode == 0, done.stderr
        expected = model.predict(photo)[0].probabilities
        assert json.loads(done.stdout) == pytest.approx(expected, abs=1e-3)
