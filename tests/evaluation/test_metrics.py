import contextlib
import copy
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cdw_keras.data.dataset import Outline, Sample
from cdw_keras.deploy.gate import shortfalls
from cdw_keras.deploy.thresholds import choose_min_objectness
from cdw_keras.evaluation.coco_ap import average_precision
from cdw_keras.evaluation.matching import compare_image
from cdw_keras.evaluation.metrics import summarise
from cdw_keras.runtime.region import Fragment, Region

SHAPE = (40, 200)


def box(x, width=10):
    return Region((x, 0, x + width, 10), np.ones((10, width), bool), SHAPE)


def image(truths, guesses):
    sample = Sample(Path(), "a", SHAPE, tuple(Outline.of(label, box(x)) for label, x in truths))
    fragments = [
        Fragment(box(x).box, box(x).patch, SHAPE, label, label, confidence, 1.0, {})
        for label, x, confidence in guesses
    ]
    return compare_image(sample, fragments, {"a": "a", "b": "b"})


def test_a_piece_that_a_labelling_model_doubted_counts_for_nothing():
    doubts = (Outline.of("b", box(20)), Outline.of_box("unknown", box(40).box))
    outlines = (Outline.of("a", box(0)), *(replace(o, disputed=True) for o in doubts))
    sample = Sample(Path(), "a", SHAPE, outlines, model_labelled=True)
    found = [Fragment(box(x).box, box(x).patch, SHAPE, "a", "a", 1, 1, {}) for x in (0, 20)]
    scores = summarise([compare_image(sample, found, {})], ["a", "b"], outlined=True)
    assert scores["pieces"] == 1
    assert [scores[key]["value"] for key in ("recall", "precision", "accuracy", "iou")] == [1] * 4


@pytest.mark.parametrize(("false", "expected"), [([], 0.45), ([0.52], 0.65), ([0.3, 0.74], 0.75)])
def test_the_threshold_lies_in_the_middle_of_what_validation_allows(false, expected):
    scored = image([("a", 0)], [("a", 20 * n, 1) for n in range(1 + len(false))])
    guesses = [
        replace(g, objectness=v) for g, v in zip(scored.guesses, [0.77, *false], strict=True)
    ]
    assert choose_min_objectness([replace(scored, guesses=guesses)]) == expected


@pytest.mark.parametrize(("false", "kept"), [(2, True), (8, False)])
def test_a_missed_piece_weighs_more_than_a_false_fragment(false, kept):
    scored = image([("a", 0), ("a", 20)], [("a", 0, 1), ("a", 20, 1), *[("a", 40, 1)] * false])
    guesses = [replace(g, objectness=0.4 if n else 0.9) for n, g in enumerate(scored.guesses)]
    assert (choose_min_objectness([replace(scored, guesses=guesses)]) <= 0.4) == kept


def test_scores_on_a_case_worked_by_hand():
    images = [
        image([("a", 0), ("b", 20), ("A", 40)], [("a", 0, 0.9), ("a", 22, 0.8), ("b", 80, 0.7)]),
        image([("b", 0)], [("b", 0, 0.9)]),
        image([], []),
    ]
    scores = summarise(images, ["a", "b"], outlined=True)
    expected = {
        "iou": 280 / 520,
        "f1": 560 / 800,
        "iou_per_image": (180 / 420 + 1) / 2,
        "recall": 3 / 4,
        "precision": 3 / 4,
        "accuracy": 2 / 3,
        "balanced_accuracy": 3 / 4,
    }
    assert {key: scores[key]["value"] for key in expected} == pytest.approx(expected)
    assert scores["classes"]["a"]["iou"]["value"] == pytest.approx(100 / 300)
    assert scores["confusion"] == {
        "labels": ["a", "b"],
        "counts": [[1, 0], [1, 1]],
        "missed": [1, 0],
        "extra": [0, 1],
    }
    assert (scores["accuracy"]["low"], scores["accuracy"]["high"]) == (None, None)  # two images


def test_intervals_count_look_alikes_once():
    def accuracy(right, groups):
        images = [image([("a", 0)], [("a" if correct else "b", 0, 0.9)]) for correct in right]
        images = [
            replace(one, sample=replace(one.sample, name=str(index), group=group))
            for index, (one, group) in enumerate(zip(images, groups, strict=True))
        ]
        return summarise(images, ["a", "b"], outlined=False)["accuracy"]

    right, groups = np.arange(20) % 4 > 0, np.arange(1, 21).astype(str)
    alone = accuracy(right, [None] * 20)
    assert accuracy(right.repeat(9), groups.repeat(9)) == alone
    assert accuracy(right.repeat(9), [None] * 180)["low"] > alone["low"] + 0.1
    assert accuracy(right, ["one video"] * 20) == {"value": 0.75, "low": None, "high": None}


def test_a_model_that_finds_nothing_scores_zero():
    scores = summarise([image([("new", 0)], [])], ["a", "b"], outlined=True)
    assert [scores[key]["value"] for key in ("iou", "mask_ap", "recall", "accuracy")] == [
        0,
        0,
        0,
        None,
    ]


def plain_pycocotools(images):
    truths, guesses = [], []
    for index, item in enumerate(images):
        for label, region in zip(item.labels, item.sample.regions(), strict=True):
            truths.append(region.coco(index, "ab".index(label)) | {"id": len(truths) + 1})
        for guess in item.guesses:
            entry = guess.outline.region(SHAPE).coco(index, "ab".index(guess.outline.label))
            guesses.append(entry | {"score": guess.score})
    coco = COCO()
    entries = [{"id": i, "height": SHAPE[0], "width": SHAPE[1]} for i in range(len(images))]
    coco.dataset = {
        "info": {},
        "images": entries,
        "annotations": truths,
        "categories": [{"id": 0}, {"id": 1}],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(guesses), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize(
    "selection", [range(6), [0, 0, 2, 3, 3, 5], [1, 4], [0, 1, 1, 2, 2, 3, 5, 5]]
)
def test_mask_ap_and_its_resamples_equal_plain_pycocotools(selection):
    images = random_images(6)
    draws = np.bincount(selection, minlength=6)[None]
    ours = average_precision(images, ["a", "b"], draws, "mask").mean()
    assert 0.1 < ours == pytest.approx(plain_pycocotools([images[i] for i in selection]))


def test_the_interval_of_mask_ap_over_unequal_groups_equals_a_brute_force_one():
    groups = [[0], [1, 2], [3], [4, 5, 6], [7], [8, 9]]
    images = random_images(10)
    for number, members in enumerate(groups):
        for i in members:
            images[i] = replace(images[i], sample=replace(images[i].sample, group=str(number)))
    draws = np.random.default_rng(0).multinomial(6, [1 / 6] * 6, 20)
    resamples = (
        [images[i] for members, times in zip(groups, row, strict=True) for i in members * times]
        for row in draws
    )
    expected = np.percentile(list(map(plain_pycocotools, resamples)), (2.5, 97.5))
    ours = summarise(images, ["a", "b"], True, 20)["mask_ap"]
    assert [ours["low"], ours["high"]] == pytest.approx(expected)


def test_a_box_label_is_scored_as_its_box_whatever_a_model_drew_in_it():
    slash = Region((0, 0, 10, 10), np.eye(10, dtype=bool), SHAPE)
    fragment = Fragment(slash.box, slash.patch, SHAPE, "a", "a", 0.9, 1.0, {})
    labelled = [Outline.of_box("a", (0, 0, 10, 10)), Outline.of_box("a", (50, 0, 60, 10))]
    for outlines in (labelled, [labelled[0].drawn(box(0, 2)), labelled[1]]):
        one = compare_image(Sample(Path(), "a", SHAPE, tuple(outlines)), [fragment], {})
        scores = summarise([one], ["a"], True)
        assert (scores["recall"]["value"], scores["precision"]["value"]) == (0.5, 1)
        assert scores["box_ap50"]["value"] == pytest.approx(51 / 101)
        assert not scores.keys() & {"iou", "mask_ap"}
    mixed = summarise([one, image([("a", 0)], [("a", 0, 0.9)])], ["a"], True)
    assert (mixed["mask_ap"]["value"], mixed["iou"]["value"], mixed["pieces"]) == (1, 1, 3)


def random_images(count):
    rng = np.random.default_rng(0)
    images = []
    for _ in range(count):
        truths = [(rng.choice(["a", "b"]), x) for x in range(0, 160, 20)]
        guesses = [
            (k if rng.random() < 0.8 else "a", x + int(rng.integers(4)), rng.random())
            for k, x in truths
        ]
        images.append(image(truths, guesses))
    return images


def test_gate_refuses_a_real_loss_but_not_one_borderline_piece():
    def scores(accuracy, rare, pieces=1000):
        classes = {"rare": {"pieces": pieces // 10, "recall": {"value": rare}}}
        return {"pieces": pieces, "accuracy": {"value": accuracy}, "classes": classes}

    reference = scores(0.95, 0.9)
    assert shortfalls(reference, copy.deepcopy(reference)) == []
    assert shortfalls(reference, scores(0.943, 0.88)) == []
    assert shortfalls(reference, scores(0.93, 0.9)) == [
        "material accuracy falls from 0.950 to 0.930"
    ]
    assert shortfalls(reference, scores(0.945, 0.85)) == [
        "recall of rare falls from 0.900 to 0.850"
    ]
    assert shortfalls(scores(0.95, 1, 20), scores(0.9, 0.5, 20)) == []


def test_gate_does_not_punish_finding_more_pieces():
    def scores(found, right):
        values = {"recall": {"value": found / 1000}, "accuracy": {"value": right / found}}
        return {"pieces": 1000, "classes": {}} | values

    assert shortfalls(scores(800, 760), scores(830, 760)) == []
    assert shortfalls(scores(800, 760), scores(830, 740)) == [
        "material accuracy falls from 0.950 to 0.892"
    ]
