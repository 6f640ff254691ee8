import json
import shutil
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import (
    COLOURS,
    OFFLINE,
    ROOT,
    assert_refused,
    command,
    python,
    rows,
    save,
    snapshot,
    texture,
    tiny_network,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cdw_keras
from cdw_keras._core.locks import locked
from cdw_keras.artifacts.run import Run
from cdw_keras.data.synthetic import render_scene
from cdw_keras.deploy import export
from cdw_keras.deploy.formats import tflite
from cdw_keras.evaluation.job import evaluate
from cdw_keras.train import main
from cdw_keras.training import load_recipe, train


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_learns_and_reports(trained):
    metrics = metrics_of(trained)
    assert metrics["synthetic"] is True
    for key, floor in {"iou": 0.8, "recall": 0.7, "accuracy": 0.7, "mask_ap": 0.3}.items():
        score = metrics["test"][key]
        assert floor < score["value"] and score["low"] <= score["value"] <= score["high"]
    report = (trained / "report.html").read_text()
    assert "The data is synthetic" in report
    assert report.count('src="') == report.count('src="data:') >= 4
    assert {row["split"] for row in rows(trained / "splits.csv")} == {"train", "val", "test"}
    assert load_recipe(trained / "recipe.toml").classifier.network == "mobilenet-short"
    assert 0 < cdw_keras.load(trained).spec.segmenter.min_objectness < 1


@pytest.mark.parametrize(
    ("stage", "picture", "scalar"),
    [("segmenter", "overlays", "iou"), ("classifier", "confusion matrix", "f1")],
)
def test_logs_reach_tensorboard_and_csv(trained, stage, picture, scalar):
    def tags(name):
        return EventAccumulator(str(trained / "logs" / stage / name)).Reload().Tags()["tensors"]

    assert tags("pictures") == [picture] and tags("") == ["_hparams_/session_start_info"]
    assert {"epoch_loss", f"epoch_{scalar}"} <= set(tags("validation"))
    history = rows(trained / "logs" / stage / "history.csv")
    assert [float(row["epoch"]) for row in history] == [1, 2, 3]
    assert float(history[-1][f"val_{scalar}"]) > 0.6


@pytest.mark.parametrize("stage", ["segmenter", "classifier"])
def test_exports_take_pixels_and_agree_with_keras(trained, stage):
    shape = Run.open(trained).spec.input_shapes[stage]
    pixels = texture(0, shape[:2])[None]
    expected = keras.saving.load_model(trained / f"{stage}.keras")(pixels.astype("float32"))
    saved = tf.saved_model.load(trained / "export" / "saved_model" / stage)
    logits = saved.signatures["serving_default"](pixels=tf.constant(pixels))["logits"]
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    for weights, tolerance in (("float32", 1e-3), ("float16", 0.1)):
        network = cdw_keras.load(trained, weights=weights).networks[stage]
        np.testing.assert_allclose(network(pixels), expected, atol=tolerance)
    int8 = Interpreter(str(trained / "export" / f"{stage}-int8.tflite"))
    assert int8.get_input_details()[0]["dtype"] == np.uint8
    assert int8.get_input_details()[0]["quantization"] == (1.0, 0)
    assert np.float32 not in {tensor["dtype"] for tensor in int8.get_tensor_details()}


def test_evaluate_repeats_the_runs_scores(trained, scenes, tmp_path):
    done = command("evaluate", "--model", trained, "--data", scenes, "--out", tmp_path / "s.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert "5 synthetic images" in done.stdout
    expected = metrics_of(trained)["test"]
    assert json.loads((tmp_path / "s.json").read_text())["mask_ap"] == expected["mask_ap"]
    for weights in ("keras", "savedmodel"):
        scores = evaluate(trained, scenes, weights=weights)
        assert scores["iou"]["value"] == pytest.approx(expected["iou"]["value"], abs=0.02)


def test_evaluate_never_passes_training_images_as_test(classified, photos, tmp_path):
    away = shutil.copytree(classified / "export", tmp_path / "away")
    shutil.copytree(photos, tmp_path / "data/test")
    for model, data in ((classified, tmp_path / "data"), (away, tmp_path / "data"), (away, photos)):
        scores = evaluate(model, data)
        assert (scores["split"], scores["images"], scores["trained_on"]) == ("test", 9, 0)
    assert evaluate(away, photos, "all")["trained_on"] == 42


def test_copies_of_a_picture_do_not_narrow_the_interval(classified, tmp_path):
    for index, label in enumerate([*COLOURS] * 3):  # Every third is misfiled.
        picture = texture(700 + index, colour=COLOURS[label if index % 3 else "<b>glass"])
        save(tmp_path / "once" / label / f"{index}.png", picture)
        for copy in range(10):  # as other files, too
            save(tmp_path / "tenfold" / label / f"{index}x{copy}.png", picture ^ copy % 2)
    once, tenfold = (evaluate(classified, tmp_path / name) for name in ("once", "tenfold"))
    assert tenfold["images"] == 90 and once["accuracy"]["low"] < 0.5
    assert tenfold["accuracy"] == pytest.approx(once["accuracy"])


def test_every_format_gives_the_same_fragments_and_declines_alike(trained, scenes):
    models = [cdw_keras.load(trained, weights=w) for w in ("float32", "keras", "savedmodel")]
    rgb = render_scene(5, (256, 256))[0]
    for pixels in (rgb, rgb[..., ::-1] // 2):
        expected, *others = (model.predict(pixels) for model in models)
        assert expected
        for fragments in others:
            assert [f.label for f in fragments] == [f.label for f in expected]
            for key in ("objectness", "confidence", "novelty"):
                values = ([getattr(f, key) for f in found] for found in (fragments, expected))
                np.testing.assert_allclose(*values, atol=0.02)


def test_a_second_writer_is_refused(classified, tmp_path):
    classified = shutil.copytree(classified, tmp_path / "run")
    with locked(classified):
        for job in (lambda: export(classified), lambda: train(out=classified, resume=True)):
            with pytest.raises(cdw_keras.UserError, match="Another job is writing"):
                job()


@pytest.fixture(scope="module")
def tiny_run(photos, tmp_path_factory):
    stage = {"size": 32, "epochs": 2, "steps": 15, "learning_rate": 0.03}
    settings = {f"classifier.{key}": value for key, value in stage.items()}
    folder, own = tmp_path_factory.mktemp("tiny"), {"classifier": tiny_network}
    return train(photos, folder, "synthetic", settings, networks=own).folder


def test_a_ruined_int8_export_is_not_the_default(tiny_run, tmp_path, monkeypatch):
    run = Run.open(shutil.copytree(tiny_run, tmp_path / "run"))
    convert = tflite.convert

    def ruin_int8(network, shape, weights, calibration):
        if weights == "int8":
            network = keras.Model(network.input, -network.output)
        return convert(network, shape, weights, calibration)

    monkeypatch.setattr(tflite, "convert", ruin_int8)
    own_file = save(run.folder / "export" / "notes.txt", "mine")
    export(run.folder)
    assert cdw_keras.load(run.folder).weights == "float16"
    assert own_file.exists()
    (run.folder / "metrics.json").unlink()
    train(out=run.folder, resume=True)
    assert "not the default: material accuracy falls" in (run.folder / "report.html").read_text()


def test_a_huge_network_gets_int8_and_float32_only_on_request(tiny_run, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("export"))
    monkeypatch.setattr("cdw_keras.deploy.job._HUGE", 0)
    files = export(run).glob("*.tflite")
    assert [file.name for file in files] == ["classifier-float16.tflite"]
    assert cdw_keras.load(run).calibration
    assert (export(run, formats=["int8"]) / "classifier-int8.tflite").exists()


def test_export_rebuilds_a_damaged_export(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    for name in ("classifier-int8.tflite", "model.json"):
        (run / "export" / name).write_bytes(b"x")
    done = command("export", "--model", run)
    assert (done.returncode, done.stderr) == (0, "")
    assert cdw_keras.load(run, weights="int8").labels == sorted(COLOURS)


def test_a_classifier_alone_names_the_whole_photo(classified):
    assert metrics_of(classified)["test"]["accuracy"]["value"] > 0.85
    model = cdw_keras.load(classified)
    for label, colour in COLOURS.items():
        (fragment,) = model.predict(texture(99, (90, 120), colour))
        assert (fragment.label, fragment.box) == (label, (0, 0, 120, 90))
    report = (classified / "report.html").read_text()
    assert "&lt;b&gt;glass" in report and "<b>glass" not in report


def test_an_untrained_material_is_unknown(classified):
    model = cdw_keras.load(classified)
    stripes = np.tile(np.arange(64, dtype=np.uint8)[None, :, None] % 8 * 32, (48, 1, 3))
    (strange,) = model.predict(stripes)
    assert (strange.label, strange.best_label in COLOURS) == ("unknown", True)
    known = [
        model.predict(texture(9000 + i, colour=c))[0] for c in COLOURS.values() for i in range(10)
    ]
    assert np.mean([fragment.label == "unknown" for fragment in known]) <= 0.1
    assert strange.novelty > max(fragment.novelty for fragment in known)


def test_an_existing_run_is_left_alone(trained, scenes):
    before = snapshot(trained)
    assert_refused(command("train", "--data", scenes, "--out", trained), trained, "--resume")
    done = command("train", "--out", trained, "--resume")
    assert done.returncode == 0 and "already finished" in done.stdout
    assert snapshot(trained) == before


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(classified, classifier_options, photos, tmp_path):
    run = tmp_path / "run"
    arguments = [sys.executable, "-m", "cdw_keras.train", "--out", run, *classifier_options]
    with subprocess.Popen(list(map(str, arguments)), cwd=tmp_path, env=OFFLINE) as process:
        while process.poll() is None and not (run / "classifier.checkpoint.npz").exists():
            time.sleep(0.02)
        process.kill()
    assert not (run / "classifier.keras").exists()
    assert_refused(command("predict", "--model", run, photos, "--out", tmp_path / "x"), "--resume")
    assert_refused(command("train", "--out", run, "--resume", "--epochs", 9), "epochs = 4")
    changed = shutil.copytree(photos, tmp_path / "changed")
    save(changed / "=1+1" / "0.png", texture(12345))
    assert_refused(
        command("train", "--out", run, "--resume", "--data", changed), "0.png", "changed"
    )

    done = command("train", "--out", run, "--resume", *classifier_options)
    assert (done.returncode, done.stderr) == (0, "")
    assert "classifier 1/4" not in done.stdout and "classifier 4/4" in done.stdout
    assert len(rows(run / "logs/classifier/history.csv")) == 4
    resumed, unbroken = (keras.saving.load_model(r / "classifier.keras") for r in (run, classified))
    for ours, theirs in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_mistakes_are_refused_before_a_run_folder_is_made(tmp_path, photos, monkeypatch):
    def offline(*args, **options):
        raise ConnectionError

    monkeypatch.setattr("cdw_keras.models.weights.hf_hub_download", offline)
    (tmp_path / "empty").mkdir()
    save(tmp_path / "few/a/1.png", texture(0))
    save(tmp_path / "few/b/1.png", texture(1))
    save(tmp_path / "few/c/1.png", texture(2))
    none = ("--set", "split.weights=none")
    for options, words in [
        (("--data", tmp_path / "missing"), ("missing", "--data")),
        (("--data", tmp_path / "empty"), ("empty", "no images")),
        (("--data", tmp_path / "few", *none), ("few", "Add photos")),
        (("--resume",), ("not a run folder",)),
        (("--recipe", "best"), ("best", "synthetic")),
        (("--data", photos, "--set", "classifier.network=vgg"), ("vgg", "resnet50")),
        (("--data", photos, "--recipe", "distil"), ("--teacher RUN",)),
        (("--data", photos), ("huggingface.co", "split.weights=none")),
        (("--data", photos, *none), ("huggingface.co", "classifier.weights=none")),
    ]:
        with pytest.raises(cdw_keras.UserError) as refusal:
            main([str(part) for part in ("--out", tmp_path / "run", *options)])
        assert all(word in str(refusal.value) for word in words), refusal.value
        assert not (tmp_path / "run").exists()


def test_without_data_it_trains_offline_and_says_what_to_do_next(tmp_path):
    short = ("--epochs", 1, "--set", "segmenter.steps=5", "--set", "classifier.steps=5")
    done = command("train", *short, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Training on the CPU" in done.stdout or tf.config.list_physical_devices("GPU")
    assert "synthetic" in done.stdout and "00:00 left" in done.stdout
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("Next: python ")]
    assert python(*line.split()[2:], cwd=tmp_path).returncode == 0
    assert (tmp_path / "results" / "fragments.csv").exists()


def test_the_example_prints_pick_points(trained, scenes):
    done = python(ROOT / "examples/pick_points.py", trained, next((scenes / "test").glob("*.png")))
    assert done.returncode == 0 and done.stdout.count("pick at") >= 5


def test_binary_masks_train_the_papers_unet_with_one_material(tmp_path):
    for index in range(12):
        image, pieces = render_scene(index, (128, 128), 2)
        save(tmp_path / f"data/images/{index}.png", image)
        save(tmp_path / f"data/masks/{index}.png", np.any([r.mask() for _, r in pieces], axis=0))
    stage = {"network": "paper", "filters": [8, 16], "input_size": 64, "epochs": 2, "steps": 60}
    settings = {f"segmenter.{key}": value for key, value in stage.items()}
    settings |= {"classifier.epochs": 1, "classifier.steps": "auto", "classifier.size": 32}
    own = {"classifier": tiny_network}
    run = train(tmp_path / "data", tmp_path / "run", "synthetic", settings, networks=own)
    assert metrics_of(run.folder)["test"]["iou"]["value"] > 0.7
    assert {(f.label, f.confidence) for f in cdw_keras.load(run.folder).predict(image)} == {
        ("fragment", 1)
    }
