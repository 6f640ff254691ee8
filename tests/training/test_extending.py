"""Fine-tuning, users' own networks, the examples, and what stops a training safely."""

import errno
import json
import shutil

import keras
import numpy as np
import pytest
from helpers import COLOURS, ROOT, python, rows, save, snapshot, texture, tiny_network, write_photos

import cdw_keras
from cdw_keras import UserError
from cdw_keras.artifacts.manifest import BUNDLED
from cdw_keras.artifacts.run import Run
from cdw_keras.checking.saved import saved_dataset
from cdw_keras.runtime.spec import ClassifierSpec, Spec
from cdw_keras.training import Recipe, callbacks, train
from cdw_keras.training.networks import copy_start
from cdw_keras.training.plan import Plan
from cdw_keras.training.starting import Request

SMALL = {"classifier.size": 32, "classifier.epochs": 3, "classifier.steps": 10}
SMALL |= {"classifier.learning_rate": 0.03, "classifier.batch_size": 16}
OWN = {"classifier": tiny_network}


def example(name, *args):
    done = python(ROOT / "examples" / f"{name}.py", *args)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def accuracy(folder):
    return json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]["value"]


class Doubling(keras.layers.Layer):
    """Not registered with Keras, so no file can bring it back."""

    def call(self, x):
        return x / 64 - 2


def sequential():
    layers = [keras.Input((48, 48, 3)), Doubling(), keras.layers.Conv2D(6, 3, activation="relu")]
    return keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)])


def test_an_own_model_is_trained_and_exported_and_its_code_is_never_loaded(photos, tmp_path):
    settings = {key: value for key, value in SMALL.items() if key != "classifier.size"}
    run = train(
        photos,
        tmp_path / "run",
        "synthetic",
        settings | {"classifier.size": "auto"},
        networks={"classifier": sequential()},
    )
    assert accuracy(run.folder) > 0.85 and run.spec.classifier.size == 48
    photo = save(tmp_path / "a.png", texture(7, colour=COLOURS["<b>glass"]))
    assert json.loads(example("saved_model", run.folder / "export", photo)) == "<b>glass"
    (run.folder / "metrics.json").unlink()
    with pytest.raises(UserError, match="code of their own, which is never run"):
        train(out=run.folder, resume=True)


def test_an_own_model_with_a_mixed_policy_and_keras_s_momentum_learns(photos, tmp_path):
    policy = "mixed_float16"
    keras.config.set_dtype_policy(policy)
    try:
        keras.utils.set_random_seed(0)
        layers = keras.layers
        body = keras.Sequential([layers.Conv2D(8, 3, 2), layers.BatchNormalization()])
        pixels = keras.Input((32, 32, 3))
        x = layers.GlobalAveragePooling2D()(layers.ReLU()(body(pixels)))
        model = keras.Model(pixels, layers.Dense(3)(layers.BatchNormalization()(x)))
        run = train(photos, tmp_path / "run", "synthetic", SMALL, networks={"classifier": model})
        assert keras.config.dtype_policy().name == policy
    finally:
        keras.config.set_dtype_policy("float32")
    assert accuracy(run.folder) == 1 and body.layers[1].momentum == 0.99


def test_an_unsuitable_model_is_refused_before_a_run_is_made(photos, tmp_path):
    def softmax(shape, outputs):
        model = tiny_network(shape, outputs)
        return keras.Model(model.input, keras.layers.Softmax()(model.output))

    for network, words in [(softmax, "probabilities"), (tiny_network((32, 32, 3), 5), "3 logits")]:
        with pytest.raises(UserError, match=words):
            train(photos, tmp_path / "run", "synthetic", SMALL, networks={"classifier": network})
    assert not (tmp_path / "run").exists()


@pytest.fixture
def stopped(photos, tmp_path, monkeypatch):
    """A run whose disk filled up while it wrote its second checkpoint."""
    savez = np.savez

    def fill(path, **arrays):
        if (tmp_path / "run/classifier.checkpoint.npz").exists():
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(path, **arrays)

    data = shutil.copytree(photos, tmp_path / "data")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", fill)
        train(data, tmp_path / "run", "synthetic", SMALL | {"precision": "bfloat16"}, networks=OWN)
    return tmp_path / "run"


def test_a_stopped_run_refuses_changes_and_then_resumes_in_mixed_precision(stopped, tmp_path):
    def resume():
        return train(out=stopped, resume=True, networks=OWN)

    assert len(rows(stopped / "logs/classifier/history.csv")) == 1
    added = save(tmp_path / "data/=1+1/new.png", texture(99))
    with pytest.raises(UserError, match="new.png was added"):
        resume()
    added.unlink()
    recipe = (stopped / "recipe.toml").read_text()
    save(stopped / "recipe.toml", recipe.replace("epochs = 3", "epochs = 4"))
    with pytest.raises(UserError, match="epochs = 3, not 4. Restore its recipe.toml"):
        resume()
    save(stopped / "recipe.toml", recipe)
    with pytest.raises(UserError, match="network of your own"):
        train(out=stopped, resume=True)
    resume()
    assert accuracy(stopped) > 0.85 and len(rows(stopped / "logs/classifier/steps.csv")) == 30
    saved = keras.saving.load_model(stopped / "classifier.keras")
    assert {layer.compute_dtype for layer in saved.layers} == {"float32"}


def test_nan_and_patience_stop_a_fit_and_keep_the_checkpoint(tmp_path):
    def fit(epochs, targets):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        checkpoint = callbacks.Checkpoint(tmp_path / "state.npz", tmp_path / "history.csv", 3)
        done, x = checkpoint.restore(model), np.ones((2, 1))
        options = {"validation_data": (x, -x), "callbacks": [checkpoint], "verbose": 0}
        model.fit(x, targets * x, initial_epoch=done, epochs=epochs, **options)
        return checkpoint

    assert not fit(2, 1).out_of_patience
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match="stopped being a number in epoch 3"):
        fit(9, np.nan)
    assert snapshot(tmp_path) == before
    assert len(fit(9, 1).history) == 4  # The first epoch was the best.


@pytest.mark.parametrize(("pieces", "kept"), [(20, 3), (5000, 2)])
def test_few_validation_pieces_do_not_choose_an_early_epoch_by_luck(tmp_path, pieces, kept):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse")
    checkpoint = callbacks.Checkpoint(tmp_path / "state.npz", tmp_path / "history.csv", 0, pieces)
    checkpoint.restore(model)
    checkpoint.set_params({"steps": 1})
    for epoch, loss in enumerate([1.3, 1.0, 1.2, 2.0]):
        model.set_weights([np.full((1, 1), epoch + 1)])
        checkpoint.on_epoch_begin(epoch)
        checkpoint.on_train_batch_end(0, {"loss": 1})
        checkpoint.on_epoch_end(epoch, {"val_loss": loss})
    checkpoint.restore_best()
    assert model.get_weights()[0].item() == kept


def test_a_new_head_keeps_the_labels_that_stay(tmp_path):
    spec = Spec(["asphalt", "Tiles", "bricks"], ClassifierSpec(64, 1.15, "neighbours", 0), None)
    run = Run(tmp_path, "", spec.labels, {})
    kept = {"classifier.network": "mobilenet-short", "classifier.weights": "none"}
    recipe = Recipe(start_from="belt").replace(kept)
    copy_start(Plan(run, recipe, None, spec), {})
    new, old = map(
        keras.saving.load_model, (run.start_file("classifier"), BUNDLED / "belt/classifier.keras")
    )
    assert new.input_shape == (None, 64, 64, 3)
    np.testing.assert_array_equal(
        new.layers[-1].kernel.numpy()[:, 1:], old.layers[-1].kernel.numpy()[:, [2, 0]]
    )


def test_a_trained_encoder_keeps_its_statistics(scenes, tmp_path):
    settings = {"split.weights": "none", "classifier.weights": "none"}
    plan = Request(scenes, None, settings, {}).start(tmp_path, resume=False)
    network = keras.saving.load_model(plan.run.start_file("segmenter"))
    before = {weight.path: weight.numpy() for weight in network.weights}
    network(texture(0, (64, 64))[None].astype("float32"), training=True)
    moved = {w.path for w in network.weights if not np.array_equal(w.numpy(), before[w.path])}
    assert moved and all(path.startswith("up") for path in moved)


def test_fine_tuning_keeps_the_earlier_splits_and_joins_added_data(photos, tmp_path):
    first = train(photos, tmp_path / "first", "synthetic", SMALL, networks=OWN)
    for index in range(10):
        save(tmp_path / f"more/steel/{index}.png", texture(7000 + index, colour=(190, 190, 60)))
    settings = SMALL | {"start_from": first.folder, "seed": 5}
    run = train([photos, tmp_path / "more"], tmp_path / "second", "synthetic", settings)
    before, after = (
        {r["path"]: r["split"] for r in rows(x.folder / "splits.csv")} for x in (first, run)
    )
    assert before.items() <= after.items() and accuracy(run.folder) > 0.7
    assert {after[f"data2/steel/{index}.png"] for index in range(10)} == {"train", "val", "test"}
    assert len(saved_dataset(Run.open(run.folder)).samples) == 70


@pytest.mark.slow
def test_the_fine_tuning_example_learns_new_materials_in_few_steps(scenes, tmp_path):
    short = [
        f"{stage}.{s}" for stage in ("segmenter", "classifier") for s in ("epochs=1", "steps=40")
    ]
    options = "split.weights=none", "classifier.size=48", "classifier.learning_rate=0.002"
    assert "became ['AAC', 'asphalt'" in example(
        "fine_tune", scenes, tmp_path / "run", *short, *options
    )
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert scores["iou"]["value"] > 0.8 and scores["accuracy"]["value"] > 0.7
    assert not list((tmp_path / "run").glob("*.start.keras"))


@pytest.mark.slow
def test_the_custom_backbone_example_trains(tmp_path):
    from cdw_keras.data.synthetic import render_scene

    for index in range(10):
        image, pieces = render_scene(index, (128, 128), 2)
        save(tmp_path / f"data/images/{index}.png", image)
        save(tmp_path / f"data/masks/{index}.png", np.any([r.mask() for _, r in pieces], axis=0))
    options = [
        "split.weights=none",
        "segmenter.epochs=1",
        "segmenter.steps=80",
        "classifier.epochs=1",
    ]
    example(
        "custom_backbone", tmp_path / "data", tmp_path / "run", *options, "classifier.weights=none"
    )
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["iou"]["value"] > 0.7
    assert cdw_keras.load(tmp_path / "run").labels == ["fragment"]


@pytest.mark.slow
def test_the_own_fit_example_logs_its_confusion(tmp_path):
    example("own_fit", write_photos(tmp_path / "photos"), tmp_path / "logs")
    cells = rows(tmp_path / "logs/confusion/epoch-003.csv")
    assert sum(int(c["count"]) for c in cells if c["label"] == c["predicted"]) >= 7


@pytest.mark.slow
def test_the_depth_example_finds_what_only_depth_shows():
    assert float(example("depth_channel").split()[-1]) > 0.8


def test_the_new_backbone_example_registers_and_trains_it(photos, tmp_path):
    settings = [f"{key}={value}" for key, value in SMALL.items()]
    example("new_backbone", photos, tmp_path / "run", "split.weights=none", *settings)
    assert Run.open(tmp_path / "run").spec.provenance["classifier"] == "plain"
    assert accuracy(tmp_path / "run") > 0.85
