"""Checks on the public data sets. They use validation splits, never test."""

from collections import Counter

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

import cdw_keras
from cdw_keras.checking import check_dataset
from cdw_keras.checking.audit import clean
from cdw_keras.data.readers import read_dataset
from cdw_keras.evaluation.job import evaluate
from cdw_keras.runtime.images import read_image
from cdw_keras.runtime.parting import segment
from cdw_keras.training.starting import Request

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "format_name", "splits", "pieces"),
    [
        ("belt", "COCO", {"train": 163, "val": 46, "test": 23}, 2840),
        ("trashnet", "CSV list", {"train": 1768, "val": 328, "test": 431}, 2527),
        ("trashnet/images", "class folders", {None: 2527}, 2527),
        ("stacked", "labelme", {"train": 50, "test": 25}, 367),
        ("labtrash", "YOLO", {"train": 441, "val": 96, "test": 103}, 2843),
        ("ctu", "images with masks", {None: 4}, 4),
        ("codd", "Pascal VOC", {None: 1}, 12),
    ],
)
def test_public_sets_load_unchanged(real, name, format_name, splits, pieces):
    dataset = read_dataset(real / name)
    assert (dataset.format, dataset.counts().total()) == (format_name, pieces)
    assert Counter(sample.split for sample in dataset.samples) == splits
    assert not dataset.left_out()


def test_polygons_cover_the_pixels_that_pycocotools_gives(real):
    coco = COCO(real / "belt/test/_annotations.coco.json")
    wrong = total = 0
    for sample, entry in zip(
        read_dataset(real / "belt/test").samples, coco.imgs.values(), strict=True
    ):
        for region, annotation in zip(sample.regions(), coco.imgToAnns[entry["id"]], strict=True):
            wrong += np.count_nonzero(region.mask() != coco.annToMask(annotation))
            total += region.area
    assert wrong < total / 10_000


def test_trashnets_conflicting_pairs_are_found(real):
    dataset = clean(read_dataset(real / "trashnet"))
    assert {sample.path.stem for sample in dataset.samples if sample.outlines[0].disputed} == {
        *("glass115", "metal91", "glass176", "plastic152", "glass389", "plastic332")
    }


@pytest.mark.network
def test_belts_doubled_outlines_are_found_and_its_scenes_stay_apart(real):
    dataset = check_dataset(read_dataset(real / "belt")).dataset
    kinds = Counter(finding.kind for finding in dataset.findings)
    assert (kinds["doubled outline"], kinds["doubled outline with two labels"]) == (28, 8)
    assert len({sample.group for sample in dataset.samples}) > 200


@pytest.mark.network
def test_photos_that_the_general_segmenter_learned_still_start_a_run(real, tmp_path, caplog):
    plan = Request(real / "belt/train", None, {}, {}).start(tmp_path, resume=False)
    assert len(plan.dataset.split("val")) > 15 and "flatters the scores" in caplog.text
    (tmp_path / "tuned").mkdir()
    with pytest.raises(cdw_keras.UserError, match="163 keep the split that they had"):
        Request(real / "belt/train", None, {"start_from": "belt"}, {}).start(
            tmp_path / "tuned", False
        )


def test_the_bundled_model_holds_its_validation_scores(real):
    scores = evaluate("belt", real / "belt", "val")
    for key, floor in {"iou": 0.9, "mask_ap": 0.8, "precision": 0.97, "accuracy": 0.94}.items():
        assert scores[key]["value"] > floor


def test_recycling_holds_its_validation_scores(real):
    scores = evaluate("recycling", real / "labtrash", "val")
    assert scores["box_ap50"]["value"] > 0.69 and scores["accuracy"]["value"] > 0.9
    assert (scores["trained_on"], "mask_ap" in scores) == (0, False)


def test_household_holds_its_validation_scores(real):
    scores = evaluate("household", real / "trashnet", "val")
    assert scores["accuracy"]["value"] > 0.925 and scores["declined"]["value"] < 0.15


def test_the_bundled_model_follows_other_sizes(real):
    model = cdw_keras.load("belt")
    photos = [read_image(sample.path) for sample in read_dataset(real / "belt/valid").samples[:25]]
    counts = [len(model.predict(photo)) for photo in photos]
    mosaic = np.vstack([np.hstack(photos[row : row + 5]) for row in range(0, 25, 5)])
    tiled = segment(mosaic, model.networks["segmenter"], model.spec.segmenter, 0.5)
    assert len(tiled) == pytest.approx(sum(counts), rel=0.05)
    assert len(model.predict(np.hstack(photos[:6]))) == pytest.approx(sum(counts[:6]), rel=0.05)
    for side in (320, 3000):
        found = sum(len(model.predict(cv2.resize(photo, (side, side)))) for photo in photos[:8])
        assert found == pytest.approx(sum(counts[:8]), rel=0.05)


def test_the_bundled_model_finds_a_piece_cut_out_of_a_frame(real):
    model = cdw_keras.load("belt")
    hits = []
    for sample in read_dataset(real / "belt/valid").samples[:20]:
        x, y = sample.regions()[0].pick_point
        x0, y0 = max(x - 70, 0), max(y - 70, 0)
        fragments = model.predict(read_image(sample.path)[y0 : y + 70, x0 : x + 70])
        hits.append(any(fragment.mask()[y - y0, x - x0] for fragment in fragments))
    assert np.mean(hits) >= 0.9


def test_on_another_rig_the_bundled_model_finds_pieces_and_declines_to_name_them(real):
    scores = evaluate("belt", real / "stacked", "train")
    assert scores["recall"]["value"] > 0.92 and scores["precision"]["value"] > 0.88
    assert scores["declined"]["value"] > 0.8
