from pathlib import Path

import numpy as np
import pytest
from helpers import save
from scipy import ndimage

from cdw_keras import UserError
from cdw_keras.artifacts import Run
from cdw_keras.data.augment import Augment
from cdw_keras.data.dataset import Dataset, Outline, Sample
from cdw_keras.data.scenes import Scenes
from cdw_keras.deploy.describing import describe
from cdw_keras.runtime.region import Region
from cdw_keras.training import Recipe, load_recipe
from cdw_keras.training.recipe import parse_settings
from cdw_keras.training.resolving import resolve


def test_a_recipe_survives_its_file(tmp_path):
    pairs = ["seed=3", "segmenter.filters=[8, 16]", "classifier.weights=None", "licence=CC BY 4.0"]
    recipe = load_recipe("synthetic").replace(parse_settings([*pairs, "segmenter.augment.flip=no"]))
    assert (recipe.seed, recipe.segmenter.filters, recipe.classifier.weights) == (
        3,
        (8, 16),
        "none",
    )
    assert recipe.segmenter.augment.flip is False
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert load_recipe(save(tmp_path / "r.toml", recipe.toml(), encoding=encoding)) == recipe


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("epochs=3", "Did you mean segmenter.epochs or classifier.epochs"),
        ("classifier.size=50", "multiple of 16, or 'auto'"),
        ("segmenter.augment.shift=0", "not a setting"),
        ("segmenter.learning_rate=nan", "finite"),
        ("segmenter.augment.gain=2", "gain cannot be 2"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_says_what_is_allowed(pair, message):
    with pytest.raises(UserError, match=message):
        Recipe().replace(parse_settings([pair]))


@pytest.mark.parametrize(
    ("shape", "side", "input_shape", "crop"),
    [
        ((640, 640), 50, (320, 320), 64),
        ((1200, 1920), 40, (448, 672), 64),
        ((1280, 1920), 1100, (64, 96), 128),
        ((96, 96), 20, (192, 192), 64),
    ],
)
def test_sizes_follow_the_data(shape, side, input_shape, crop):
    outline = Outline.of("a", Region((0, 0, side, side), np.ones((side, side), bool), shape))
    dataset = Dataset(Path(), "", True, (Sample(Path(), "a", shape, (outline,), "train"),))
    spec = describe(Run(Path(), "", ["a"], resolve(Recipe(), dataset).tables()), dataset)
    assert (spec.input_shapes["segmenter"][:2], spec.classifier.size) == (input_shape, crop)


@pytest.mark.parametrize("start", [{}, {"start_from": "belt"}, {"classifier.teacher": "household"}])
@pytest.mark.parametrize("outlined", [True, False])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("hide", "background"), ("keep_aspect", True), ("keep_aspect", False), ("frozen", "")],
        *[("margin", 2.0), ("size", 208), ("weights", "imagenet"), ("learning_rate", 0.5)],
    ],
)
def test_a_stated_setting_beats_whatever_is_inherited_or_sized(start, outlined, key, value):
    outline = Outline.of("a", Region((0, 0, 50, 50), np.ones((50, 50), bool), (640, 640)))
    dataset = Dataset(Path(), "", outlined, (Sample(Path(), "a", (640, 640), (outline,), "train"),))
    resolved = resolve(Recipe().replace(start | {f"classifier.{key}": value}), dataset)
    assert getattr(resolved.classifier, key) == value
    assert resolve(resolved, dataset) == resolved


@pytest.mark.parametrize(
    ("outlined", "expected"), [(False, ("siglip", 224, 16)), (True, ("convnext-pooled", 288, 4))]
)
def test_accurate_takes_the_strongest_network_for_the_data(outlined, expected):
    outline = Outline.of_box("a", (0, 0, 400, 400))
    dataset = Dataset(Path(), "", outlined, (Sample(Path(), "a", (640, 640), (outline,), "train"),))
    stage = resolve(load_recipe("accurate"), dataset).classifier
    assert (stage.network, stage.size, stage.views) == expected


def resolved_segmenter(**settings):
    outline = Outline.of("a", Region((0, 0, 50, 50), np.ones((50, 50), bool), (640, 640)))
    dataset = Dataset(Path(), "", True, (Sample(Path(), "a", (640, 640), (outline,), "train"),))
    changes = {k if k == "start_from" else f"segmenter.{k}": v for k, v in settings.items()}
    stage = resolve(Recipe().replace(changes), dataset).segmenter
    return stage.network, stage.loss, stage.weights


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("mobile", "boxes", "general")),
        ({"start_from": "belt"}, ("mobile", "boxes", "none")),
        ({"start_from": "household"}, ("mobile", "boxes", "general")),
        ({"filters": [8, 16]}, ("slim", "cores", "none")),
        ({"loss": "plain"}, ("slim", "plain", "none")),
        ({"network": "mobile", "loss": "cores"}, ("mobile", "cores", "imagenet")),
        # As in the recipe.toml of a run that started from the slim `belt`.
        ({"start_from": "belt", "network": "slim", "loss": "cores"}, ("slim", "cores", "none")),
    ],
)
def test_the_segmenter_follows_what_is_stated(settings, expected):
    assert resolved_segmenter(**settings) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "mobile", "filters": [8, 16]},
        {"network": "slim", "weights": "imagenet"},
        {"network": "paper", "loss": "boxes"},
        {"network": "mobile", "loss": "cores", "weights": "general"},
    ],
)
def test_segmenter_settings_that_exclude_each_other_are_refused(settings):
    with pytest.raises(UserError, match="Leave one"):
        resolved_segmenter(**settings)


def test_a_recipe_with_two_systems_of_colour_change_migrates(tmp_path):
    text = """
        [segmenter.augment]
        shift = 0.05
        mix = 0.0
        jitter = 0.25
        hue = 10
        [classifier]
        teacher_share = 0.35
        augment = {jitter = 0.5, hue = 18, gain = 0, gamma = 0, tint = 0, other_belts = 0}
    """
    recipe = load_recipe(save(tmp_path / "old.toml", text))
    assert recipe.segmenter.augment == Augment(hue=5)
    assert (recipe.classifier.augment.recolour, recipe.classifier.augment.hue) == (0.5, 18)


def test_contrast_spreads_around_the_mean_and_never_whitens_light_grey():
    change = load_recipe("resnet50").classifier.augment.colours()
    grey, rng = np.full((8, 8, 3), 200, np.uint8), np.random.default_rng(0)
    assert max(change(grey, rng).max() for _ in range(100)) < 240


@pytest.fixture
def lone_square(tmp_path):
    mask = np.zeros((256, 256), bool)
    mask[100:150, 90:140] = True
    path = save(tmp_path / "a.png", mask.astype(np.uint8) * 255)
    return Scenes([Sample(path, "a", mask.shape, (Outline.of("a", Region.of(mask)),))], (128, 128))


def test_targets_move_with_the_image(lone_square):
    rng = np.random.default_rng(0)
    for _ in range(30):
        image, targets = lone_square.window(rng, Augment(crowd=0), size=64)
        assert np.abs(image[..., 0] / 255 - targets[..., 0]).max() < 0.3


def test_a_stretched_photo_is_turned_without_black_corners(tmp_path):
    path = save(tmp_path / "a.png", np.full((90, 120, 3), 200, np.uint8))
    scenes = Scenes([Sample(path, "a", (90, 120), ())], (64, 64), keep_aspect=False)
    augment, rng = load_recipe("cdw-paper").segmenter.augment, np.random.default_rng(0)
    assert min(scenes.window(rng, augment, 0, size=64)[0].min() for _ in range(10)) == 200


def test_pasting_makes_touching_pieces_with_separate_cores(lone_square):
    rng = np.random.default_rng(0)
    windows = [lone_square.window(rng, Augment(crowd=1), size=96)[1] > 0.5 for _ in range(40)]
    touching = [ndimage.label(w[..., 1])[1] > ndimage.label(w[..., 0])[1] for w in windows]
    assert np.mean(touching) > 0.4
