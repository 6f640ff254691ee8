"""The papers' recipes, and comparing runs."""

import json
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
from helpers import command, rows, save, texture, tiny_network, write_photos
from scipy.stats import binomtest

import cdw_keras
from cdw_keras.data.augment import STILL
from cdw_keras.data.dataset import Outline, Sample
from cdw_keras.data.pipelines import training_batches
from cdw_keras.evaluation.matching import Comparison, Guess
from cdw_keras.evaluation.paired import difference, holm
from cdw_keras.models.blocks import conv_bn
from cdw_keras.training import load_recipe, train
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.recipe import ClassifierRecipe
from cdw_keras.training.speedups import with_fused_norms

OFFLINE_SPLIT = {"split.weights": "none", "classifier.size": 32}


def test_the_two_resnet_recipes_differ_in_the_network_alone():
    standard, improved = (
        load_recipe(name).settings() for name in ("resnet50", "improved-resnet50")
    )
    assert {key for key in standard if standard[key] != improved[key]} == {"classifier.network"}


def test_sgd_puts_the_l2_penalty_through_the_momentum():
    changes = {"steps": 10, "schedule": "constant", "learning_rate": 0.1, "weight_decay": 0.5}
    stage = load_recipe("resnet50").replace({f"classifier.{k}": v for k, v in changes.items()})
    optimizer = build_optimizer(stage.classifier)
    kernel, bias = keras.Variable(np.ones((1, 1), "f")), keras.Variable(np.ones(1, "f"))
    for _ in range(2):
        optimizer.apply([keras.ops.zeros((1, 1)), keras.ops.zeros(1)], [kernel, bias])
    assert (kernel.numpy().item(), bias.numpy().item()) == pytest.approx((0.95 - 0.045 - 0.0475, 1))


@pytest.mark.parametrize("warmup", [0, 0.2])
def test_the_rate_warms_up_and_falls_as_keras_s_cosine(warmup):
    stage = ClassifierRecipe(epochs=2, steps=10, learning_rate=0.1, warmup=warmup)
    optimizer, rising = build_optimizer(stage), int(20 * warmup)
    peak = (0.0, 20 - rising, 0.0, "rate", 0.1, rising) if warmup else (0.1, 20)
    for step in range(23):
        optimizer.iterations.assign(step)
        expected = float(keras.optimizers.schedules.CosineDecay(*peak)(step))
        assert float(optimizer.learning_rate) == pytest.approx(expected, abs=1e-7)


def test_fused_batch_norm_trains_like_keras():
    pixels, results = texture(0, (64, 64)).reshape(4, 32, 32, 3).astype("f"), []
    for wrap in (lambda model: model, with_fused_norms):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((32, 32, 3))
        model = keras.Model(inputs, conv_bn(inputs, 4, 3, "block"))
        twin = wrap(model)
        twin.compile("sgd", "mse")
        twin.train_on_batch(pixels, np.ones((4, 32, 32, 4)))
        results.append([*model.get_weights(), twin(pixels)])
    for plain, fused in zip(*results, strict=True):
        np.testing.assert_allclose(fused, plain, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(("sampling", "distinct"), [("passes", 18), ("one-copy", 12)])
def test_a_pass_shows_each_example_once_and_shards_share_a_batch(sampling, distinct):
    def draw(rng, augment, index):
        return np.zeros((4, 4, 3), np.uint8), np.array([index, augment.flip and rng.random()], "f")

    def targets(*options):
        augment = type(STILL)()
        batches = training_batches(draw, 6, augment, sampling, 6, 0, *options)
        return np.concatenate(
            [batch[1] for batch in batches.take(3 if sampling == "passes" else 6)]
        )

    seen = targets()
    assert len(np.unique(seen, axis=0)) == distinct
    assert np.bincount(seen[:12, 0].astype(int)).tolist() == [2] * 6
    np.testing.assert_array_equal(targets(0, (1, 2)), seen[1::2])


def test_the_first_paper_runs_on_its_own_layout_and_reports_iou_by_material(tmp_path):
    rng = np.random.default_rng(0)
    for label, colour in {"AAC": (220, 220, 210), "Ceramics": (200, 90, 50)}.items():
        for index in range(10):
            mask = np.zeros((80, 120), np.uint8)
            cv2.ellipse(
                mask, rng.integers(35, 50, 2).tolist(), (30, 20), 18 * index, 0, 360, 255, -1
            )
            piece, ground = (texture(rng, mask.shape, c) // 2 for c in (colour, (20, 40, 20)))
            save(
                tmp_path / f"data/{label}/images/image_{index}.jpg",
                np.where(mask[..., None], piece + 60, ground),
            )
            save(tmp_path / f"data/{label}/masks/mask_{index}.jpg", mask)
    small = {"filters": [4, 8], "input_size": 32, "epochs": 2, "steps": 40, "learning_rate": 0.03}
    settings = {f"segmenter.{key}": value for key, value in small.items()} | OFFLINE_SPLIT
    settings |= {"classifier.epochs": 2, "classifier.steps": 20, "classifier.learning_rate": 0.03}
    run = train(
        tmp_path / "data",
        tmp_path / "run",
        "cdw-paper",
        settings,
        networks={"classifier": tiny_network},
    )
    assert keras.saving.load_model(run.keras_file("segmenter")).output_shape[-1] == 1
    assert cdw_keras.load(run.folder).spec.input_shapes["segmenter"] == (32, 32, 3)
    classes = json.loads((run.folder / "metrics.json").read_text())["test"]["classes"]
    assert all(classes[label]["iou_per_image"]["value"] > 0.6 for label in ("AAC", "Ceramics"))
    assert len(rows(run.folder / "logs/segmenter/steps.csv")) == 80


def test_the_second_paper_draws_its_own_split_and_runs_compare(tmp_path):
    write_photos(tmp_path / "data/train")
    save(tmp_path / "data/test/Trash/0.png", texture(5))
    for name, rate in (("slow", 1e-7), ("_quick", 0.05)):
        settings = OFFLINE_SPLIT | {"classifier.epochs": 6, "classifier.learning_rate": rate}
        run = train(
            tmp_path / "data",
            tmp_path / name,
            "resnet50",
            settings,
            networks={"classifier": tiny_network},
        )
    splits = [row["split"] for row in rows(run.folder / "splits.csv")]
    assert [splits.count(name) for name in ("train", "val", "test")] == [36, 12, 12]
    assert load_recipe(run.folder / "recipe.toml").classifier.steps == 2
    figures = {
        "classes-test",
        "confusion-test",
        "confusion-val",
        "curves-classifier",
        "samples-val",
    }
    assert {path.stem for path in (run.folder / "figures").iterdir()} == figures

    done = command("compare", tmp_path / "slow", run.folder, "--out", tmp_path / "both")
    assert (done.returncode, done.stderr) == (0, "")
    slow, quick = [row for row in rows(tmp_path / "both/comparison.csv") if row["split"] == "test"]
    stored = json.loads((run.folder / "metrics.json").read_text())["test"]["accuracy"]["value"]
    assert float(quick["value"]) == stored and quick["shared_images"] == "12"
    assert float(quick["difference"]) == pytest.approx(stored - float(slow["value"]))
    assert (tmp_path / "both/figures/curves-classifier.png").exists()


def results(right, groups=None):
    def image(index, correct):
        group = groups and str(groups[index])
        sample = Sample(Path(), str(index), (1, 1), (), group=group, sha256=str(index))
        guess = Guess(Outline.whole("a" if correct else "b", 1, 1), 1, 1, 1)
        return Comparison(sample, ["a"], [guess], {0: 0}, (1, 1, 1), {})

    return [image(*entry) for entry in enumerate(right)]


def test_the_paired_test_is_mcnemars_and_counts_look_alikes_once():
    first, second = [0] * 12 + [1] * 3 + [1] * 185, [1] * 12 + [0] * 3 + [1] * 185
    gap = difference(results(first), results(second), "accuracy")
    assert (gap.images, gap.value) == (200, pytest.approx(0.045)) and 0 < gap.low < gap.high
    assert gap.p == pytest.approx(binomtest(3, 15).pvalue, abs=0.005)
    groups = [0] * 6 + [1] * 6 + list(range(2, 190))
    assert difference(results(first, groups), results(second), "accuracy").p > 0.2
    assert difference(results(first), [], "accuracy") is None
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
