"""Frozen layers, wrong labels, distillation and made-up grounds."""

import json
import shutil
from dataclasses import replace

import cv2
import keras
import numpy as np
import pytest
from helpers import COLOURS, rows, save, snapshot, texture, tiny_network
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from cdw_keras import UserError, models
from cdw_keras.artifacts.run import Run
from cdw_keras.data.augment import STILL, Augment
from cdw_keras.data.batches import batch_of_step
from cdw_keras.data.cutouts import cut_out
from cdw_keras.data.pieces import ROOM_TO_TURN, Pieces
from cdw_keras.data.readers import read_dataset
from cdw_keras.deploy import job as exporting
from cdw_keras.deploy.formats import tflite
from cdw_keras.runtime.geometry import resize
from cdw_keras.runtime.spec import ClassifierSpec
from cdw_keras.training import Recipe, probe, teaching, train
from cdw_keras.training.frozen import split_after
from cdw_keras.training.plan import Plan
from cdw_keras.training.resolving import resolve
from cdw_keras.training.teaching import Lessons, copy_teacher
from cdw_keras.training.views import view_of

SMALL = {"size": 32, "epochs": 2, "steps": 15, "batch_size": 16, "learning_rate": 0.02}


def stage(**changes):
    return {f"classifier.{key}": value for key, value in (SMALL | changes).items()}


def accuracy(folder):
    return json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]["value"]


def clusters(counts, spread=1.0):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(counts)), counts)
    centres = rng.normal(size=(len(counts), 64))
    return (centres[classes] + spread * rng.normal(size=(len(classes), 64))).astype("f4"), classes


def test_wrong_labels_are_suspected_and_right_ones_are_not():
    features, classes = clusters([800, 300, 100], spread=0.5)
    wrong = [0, 5, 810, 1190]
    classes[wrong] = [1, 2, 0, 0]
    suspect = probe.suspects(probe.cross_validated(features, classes, 3), classes)
    assert suspect.sum() == suspect[wrong].sum() >= 3


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_features_that_tell_nothing_cost_no_material_more_than_a_fifth(counts):
    features, classes = clusters(counts, spread=1000)
    suspect = probe.suspects(probe.cross_validated(features, classes, len(counts)), classes)
    counts = np.array(counts)
    assert all(np.bincount(classes, suspect) <= (counts >= 15) * np.ceil(counts / 5))


def test_a_rare_class_is_still_named():
    features, classes = clusters([1000, 105], spread=2)
    kernel, bias = probe.fit_probe(features[:1005], classes[:1005], 2)
    assert ((features[1005:] @ kernel + bias).argmax(axis=1) == 1).mean() > 0.5


def test_a_network_is_cut_only_where_everything_passes():
    model = models.build_mobilenet_v4((32, 32, 3), 3, short=True)
    pixels = texture(0, (32, 32))[None].astype("float32")
    body, top = split_after(model, "stage2_3_add")
    np.testing.assert_array_equal(top(body(pixels)), model(pixels))
    for name in ("stage2_3_pw_exp_relu", "stage2_3_ad", "logits", "pixels"):
        with pytest.raises(UserError, match="that everything passes through"):
            split_after(model, name)


def named_tiny(shape, outputs):
    model = tiny_network(shape, outputs)
    for layer, name in zip(model.layers[-5:], ("conv", "norm", "relu", "pool"), strict=False):
        layer.name = name
    return keras.Model(model.input, model.output)


@pytest.mark.parametrize("frozen", ["conv", "pool"])
def test_frozen_layers_stay_and_a_wrong_label_is_listed_first(photos, tmp_path, frozen):
    data = shutil.copytree(photos, tmp_path / "data" / "train").parent
    save(data / "train/=1+1/misfiled.png", texture(77, colour=COLOURS["<b>glass"]))
    for split, seed in (("val", 5000), ("test", 6000)):
        for index, (label, colour) in enumerate([*COLOURS.items()] * 3):
            save(data / split / label / f"{index}.png", texture(seed + index, colour=colour))
    keras.utils.set_random_seed(0)
    network = named_tiny((32, 32, 3), 3)
    before = network.get_layer("conv").get_weights()[0]
    settings = stage(frozen=frozen, views=2)
    run = train(data, tmp_path / "run", "synthetic", settings, networks={"classifier": network})
    saved = keras.saving.load_model(run.keras_file("classifier"))
    np.testing.assert_array_equal(saved.get_layer("conv").get_weights()[0], before)
    assert accuracy(run.folder) > 0.85
    first = rows(run.folder / "label_errors.csv")[0]
    assert first["path"].endswith("misfiled.png") and first["suggested"] == "<b>glass"


def test_whole_photos_get_the_strong_default_unless_a_setting_implies_another(photos, tmp_path):
    dataset = read_dataset(photos)
    dataset = replace(dataset, samples=tuple(replace(s, split="train") for s in dataset.samples))

    def chosen(**changes):
        recipe = Recipe().replace({f"classifier.{k}": v for k, v in changes.items()})
        resolved = resolve(recipe, dataset)
        assert resolve(resolved, dataset) == resolved
        return resolved.classifier.network, resolved.classifier.frozen

    assert chosen() == ("convnext-pooled", "features")
    for changes in ({"weights": "none"}, {"weights": "a.file"}, {"frozen": ""}):
        assert chosen(**changes) == ("mobilenet", "")
    assert chosen(teacher="household") == ("mobilenet-pooled", "")
    save_file({"stem.0.weight": np.zeros(1)}, tmp_path / "strong")
    assert chosen(weights=tmp_path / "strong") == chosen()
    assert chosen(network="convnext") == ("convnext", "")
    assert chosen(strongest=True, frozen="features") == ("siglip", "features")
    assert chosen(strongest=True, network="resnet18") == ("resnet18", "")
    with pytest.raises(UserError, match="classifier.frozen="):
        chosen(frozen="features", teacher="household")


def test_a_student_follows_its_teacher_and_keeps_its_splits(classified, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    teacher = shutil.copytree(classified, tmp_path / "teacher")
    settings = stage(size=48, teacher=teacher, steps=30) | {"seed": 3}
    own = {"classifier": tiny_network}
    run = train(data, tmp_path / "run", "synthetic", settings, networks=own)
    assert accuracy(run.folder) > 0.85 and not run.teacher_file.exists()
    ours, theirs = (rows(folder / "splits.csv") for folder in (run.folder, teacher))
    assert [row["split"] for row in ours] == [row["split"] for row in theirs]
    (data / "=1+1").rename(data / "steel")
    with pytest.raises(UserError, match="but the data has .*steel"):
        train(data, tmp_path / "other", "synthetic", settings, networks=own)
    assert not (tmp_path / "other").exists()


def test_whole_photos_end_in_a_small_model_even_after_a_stop(photos, tmp_path, monkeypatch):
    tiny = models.Backbone(lambda shape, outputs, **_: pooling_tiny(shape, outputs), True, 0.03)
    for name in ("convnext-pooled", "mobilenet-pooled"):
        monkeypatch.setitem(models.BACKBONES, name, tiny)
    settings = {"split.weights": "none", "classifier.epochs": 2, "seed": 4}

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(teaching, "Lessons", stop)
        train(photos, tmp_path / "run", settings=settings)
    assert Run.open(tmp_path / "run").finished
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    large, small = train(out=moved, resume=True), Run.open(moved / "small")
    assert large.folder == moved and small.finished and small.recipe["seed"] == 4
    assert rows(small.folder / "splits.csv") == rows(moved / "splits.csv")
    scores = {row["model"]: row["accuracy, test"][:5] for row in rows(moved / "models.csv")}
    assert scores == {"large": f"{accuracy(moved):.3f}", "small": f"{accuracy(small.folder):.3f}"}
    before = snapshot(moved)
    train(out=moved, resume=True)
    assert snapshot(moved) == before
    chosen = train(photos, tmp_path / "chosen", settings=settings | {"classifier.size": 32})
    assert not (chosen.folder / "small").exists()


def pooling_tiny(shape, outputs):
    model = tiny_network(shape, outputs)
    model.layers[-2].name = "features"
    return keras.Model(model.input, model.output)


def test_a_teacher_counts_as_much_as_the_label_and_a_resume_reuses_its_answers(
    classified, tmp_path, monkeypatch
):
    monkeypatch.setattr(teaching, "TEACHER_SHARE", 1)
    taught = Run.open(classified).spec
    labels = [label.upper() for label in taught.labels[::-1]]
    for index, name in enumerate(taught.labels[::-1]):  # each in the folder of the next
        save(tmp_path / "data" / labels[index - 2] / "0.png", texture(index, colour=COLOURS[name]))
    samples = read_dataset(tmp_path / "data").samples
    spec = replace(taught, labels=labels, classifier=replace(taught.classifier, size=48))
    student = Run(tmp_path, "", labels, {})
    copy_teacher(str(classified), student)
    recipe = Recipe().replace(stage(size=48, teacher="x", views=3))

    def lesson(index):
        return lessons.random(np.random.default_rng(0), recipe.classifier.augment, index)

    lessons = Lessons(samples, Plan(student, recipe, None, spec))
    first = [lesson(index) for index in range(3)]
    answers = [2 * target - lessons.pieces.target(index) for index, (_, target) in enumerate(first)]
    assert np.argmax(answers, axis=1).tolist() == ((lessons.pieces.classes - 1) % 3).tolist()
    np.testing.assert_allclose(np.sum(answers, axis=1), 1, atol=1e-5)
    np.save(student.lessons_file, -np.load(student.lessons_file))
    lessons = Lessons(samples, Plan(student, recipe, None, spec))
    np.testing.assert_array_equal(lesson(0)[0], first[0][0])
    np.testing.assert_allclose(lesson(0)[1] + first[0][1], lessons.pieces.target(0), atol=1e-6)


def test_a_student_gets_the_runtime_s_own_crop_whatever_its_teacher_s_size(classified, tmp_path):
    taught = Run.open(classified).spec
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    save(tmp_path / "data" / taught.labels[0] / "0.png", noise)
    samples = read_dataset(tmp_path / "data").samples
    crop = replace(taught.classifier, size=20, margin=1, keep_aspect=False)
    student, spec = Run(tmp_path, "", taught.labels, {}), replace(taught, classifier=crop)
    copy_teacher(str(classified), student)
    recipe = Recipe().replace(stage(teacher="x", views=1))
    lessons = Lessons(samples, Plan(student, recipe, None, spec))
    for seed in range(6):
        shown = lessons.random(np.random.default_rng(seed), STILL)[0]
        np.testing.assert_array_equal(shown, resize(noise, 20, 20))


@pytest.mark.parametrize("number", range(6))
def test_a_view_has_the_same_pose_at_any_crop_size(tmp_path, number):
    save(tmp_path / "can" / "0.png", cv2.circle(on_a_table(), (105, 50), 18, (20, 30, 200), -1))
    samples, augment = read_dataset(tmp_path).samples, Augment(shift=0.2, backdrop=0.5, crowd=0)

    def blue_spot(size):
        crop = ClassifierSpec(size, 1.0, "neighbours", 0.6)
        pieces = Pieces.for_training(samples, ["can"], crop, augment)
        view = view_of(pieces, augment, 0, number, 0).astype(int)
        return (np.argwhere(abs(view - (20, 30, 200)).max(axis=2) < 20).mean(axis=0) + 0.5) / size

    np.testing.assert_allclose(blue_spot(65), blue_spot(128), atol=0.02)


def on_a_table():
    photo = np.broadcast_to(np.linspace(190, 235, 160)[:, None], (120, 160, 3)).astype(np.uint8)
    return cv2.circle(photo.copy(), (80, 60), 30, (200, 30, 30), -1)


def test_an_item_is_lifted_off_a_plain_ground_and_a_close_up_is_kept_whole():
    item, cover = cut_out(on_a_table())
    assert item[60, 80].tolist() == [200, 30, 30] and cover[60, 80, 0] == 255
    assert (cover[..., 0] > 127).mean() == pytest.approx(np.pi * 30**2 / 120 / 160, abs=0.02)
    assert item[:20].max() == 0 and cover[:20].max() < 10
    for close_up in (texture(0, colour=(160, 110, 60)), np.full((1, 1, 3), 255, np.uint8)):
        assert cut_out(close_up)[1].min() == 255


def test_made_up_grounds_vary_and_batches_repeat(tmp_path):
    for label in "ab":
        save(tmp_path / label / "0.png", on_a_table())
    spec = ClassifierSpec(64, 1, "neighbours", 0, keep_aspect=False)
    samples = read_dataset(tmp_path).samples
    pieces = Pieces(samples, ["a", "b"], spec, ROOM_TO_TURN, cut_outs=True)
    rng = np.random.default_rng(0)
    laid = np.stack([pieces.random(rng, Augment(crowd=0, backdrop=1))[0] for _ in range(20)])
    assert np.abs(laid[:, 32, 32].astype(int) - (200, 30, 30)).max() < 12
    assert laid[:, 0, 0].std() > 30
    turned = [pieces.random(rng, replace(STILL, rotate=180))[0] for _ in range(20)]
    assert np.min(np.max(turned, axis=3)) > 150  # no black corners
    plain = Pieces(samples, ["a", "b"], spec).whole(0)[0]
    np.testing.assert_array_equal(pieces.random(rng, STILL, 0)[0], plain)

    augment = Augment(backdrop=0.5, camera=0.5, hue=9)
    first, second = (batch_of_step(pieces.random, 2, augment, "balanced", 16, 0) for _ in "12")
    second(0)
    for ours, theirs in zip(first(7), second(7), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("ruined", [False, True])
def test_a_large_networks_int8_sees_all_of_validation_unless_it_is_hopeless(
    photos, tmp_path, monkeypatch, ruined
):
    convert = tflite.convert

    def perhaps_ruin(network, shape, weights, calibration):
        if ruined and weights == "int8":
            network = keras.Model(network.input, -network.output)
        return convert(network, shape, weights, calibration)

    monkeypatch.setattr(tflite, "convert", perhaps_ruin)
    monkeypatch.setattr(models.blocks, "is_large", lambda _: True)
    monkeypatch.setattr(exporting, "_GLANCE", 4)
    run = train(
        photos, tmp_path / "run", "synthetic", stage(), networks={"classifier": tiny_network}
    )
    checks = json.loads((run.folder / "export/checks.json").read_text())
    assert checks["float32"]["images"] < 9 and bool(checks["int8"]["shortfalls"]) == ruined
    assert checks["int8"]["images"] == (checks["float32"]["images"] if ruined else 9)
