"""From names to labels and to a model, with stand-ins for both teachers."""

import json

import keras
import numpy as np
import pytest
from helpers import (
    OFFLINE,
    assert_refused,
    command,
    rows,
    save,
    snapshot,
    tiny_network,
    write_video,
)
from masking.scenes import MATERIALS, passing, scene

import cdw_keras
from cdw_keras import UserError, predict
from cdw_keras.artifacts.corrections import Correction, write_corrections
from cdw_keras.artifacts.masks import Index, MaskedImage
from cdw_keras.data.readers import read_dataset
from cdw_keras.evaluation import evaluate
from cdw_keras.masking import make_masks, teacher
from cdw_keras.masking.frames import telling_frames
from cdw_keras.masking.head import Words, fit_head
from cdw_keras.masking.materials import described
from cdw_keras.masking.pieces import pieces_of
from cdw_keras.masking.tracks import follow
from cdw_keras.runtime.region import Region
from cdw_keras.sorting.line import Line
from cdw_keras.sorting.video import VideoFile
from cdw_keras.training import train
from cdw_keras.training.materials import Teaching
from cdw_keras.training.starting import Request

COLOURS = MATERIALS | {"glove": (80, 90, 230)}
KNOWN = COLOURS | {"red": COLOURS["brick"], "green": COLOURS["glass"]}


def colour_vector(colour):
    """The last place is for words that the stand-in does not know."""
    return np.append(np.subtract(colour, np.mean(colour)), 0)


@pytest.fixture(autouse=True)
def stand_in(sam, monkeypatch):
    """A teacher that sees the hue in a crop's middle, and knows the hue of a few words."""

    def image_tower():
        pixels = keras.Input((224, 224, 3))
        middle = keras.layers.GlobalAveragePooling2D()(keras.layers.Cropping2D(100)(pixels))
        hue = keras.layers.Dense(4, use_bias=False)
        tower = keras.Model(pixels, keras.layers.UnitNormalization()(hue(middle)))
        hue.set_weights([np.array([colour_vector(row) for row in np.eye(3)])])
        return tower

    def text_tower(texts):
        words = (text.rstrip(".").split() for text in texts)
        hues = (sum(colour_vector(KNOWN[w]) for w in own if w in KNOWN) for own in words)
        vectors = np.array([hue + np.array([0, 0, 0, 1.0]) for hue in hues], np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    monkeypatch.setattr(teacher, "load_image_tower", image_tower)
    monkeypatch.setattr(teacher, "load_text_tower", lambda: text_tower)


def write_mixed(folder, count, names=("brick", "glass")):
    """Each photo has a disc of each name, from left to right."""
    rng = np.random.default_rng(0)
    for index in range(count):
        centres = [(20 + 42 * n, int(rng.integers(16, 80))) for n in range(len(names))]
        save(folder / f"{index}.png", scene(index, centres, [COLOURS[n] for n in names])[0])
    return folder


def names_in(folder):
    """Of each photo, from left to right, with a question mark after what is not taught."""
    pieces = (sorted(s.outlines, key=lambda o: o.box) for s in read_dataset(folder).samples)
    return {tuple(o.label + "?" * o.disputed for o in own) for own in pieces}


def test_pieces_are_named_by_words_and_a_glove_is_none_of_them(tmp_path):
    data = write_mixed(tmp_path / "mixed", 4, COLOURS)
    done = make_masks(data, tmp_path / "out", materials=" Glass, brick,")
    assert names_in(tmp_path / "out") == {("brick", "Glass", "unknown?")} and not done.warnings
    assert [o.boxed for o in read_dataset(tmp_path / "out").samples[0].outlines].count(True) == 1
    assert {row["label"] for row in done.review} == {"Glass; brick"}


def test_unknown_words_are_named_and_a_description_or_examples_settle_them(tmp_path, sam):
    data, out = write_mixed(tmp_path / "mixed", 4), tmp_path / "out"
    done = make_masks(data, out, materials=["<b>Rb", "Rg"])
    assert "No piece is surely Rg" in done.warnings[-1]
    assert "<b>Rb" not in (out / "review.html").read_text()
    make_masks(data, out, materials=described("Rb,Rg", ["rb=rough, and red", "Rg=green"]))
    assert names_in(out) == {("Rb", "Rg")} and sam.images == 4

    for name, colour in zip(("Type_A", "type b"), MATERIALS.values(), strict=True):
        for index in range(3):
            save(data / f"few/{name}/{index}.png", scene(index, [(13, 13)], [colour], (26, 26))[0])
    make_masks(data, out, materials="type a,type b", examples=data / "few")
    assert names_in(out) == {("type a", "type b")} and sam.images == 4


def test_examples_take_out_what_the_rig_adds_to_one_material_s_words():
    rng, classes = np.random.default_rng(0), np.arange(60) % 2
    vectors = np.column_stack([np.eye(3)[classes], np.ones(60), rng.normal(0, 1, (60, 8))])
    own = 4 * np.eye(3, 12)
    own[0, 3] = 30  # All pieces share the fourth feature.
    words = Words(["a", "b", "c"], own[:, None], np.zeros((1, 12)), on_a_belt=True)
    head = fit_head(words, vectors[:4], classes[:4], vectors)
    assert np.mean(head.logits(vectors).argmax(axis=1) == classes) > 0.7


def test_materials_that_look_alike_are_named_with_a_request_for_examples(tmp_path):
    data = write_mixed(tmp_path / "mixed", 4)
    done = make_masks(data, tmp_path / "out", materials="brick,red,glass")
    assert "cannot tell brick from red" in done.warnings[0] and "--examples" in done.warnings[0]
    assert names_in(tmp_path / "out") <= {("brick?", "glass"), ("red?", "glass")}
    assert done.review[0]["reasons"] == "doubtful name"


def test_a_piece_that_the_frame_cuts_teaches_only_while_whole_ones_are_few(tmp_path):
    data, out = write_mixed(tmp_path / "mixed", 2), tmp_path / "out"
    save(data / "cut.png", scene(0, [(6, 40)], [COLOURS["brick"]])[0])
    make_masks(data, out, materials="brick,glass")
    assert ("brick",) in names_in(out)
    make_masks(write_mixed(data, 10), out)
    assert names_in(out) == {("brick", "glass"), ("brick?",)}


def test_a_second_run_learns_from_corrections_which_follow_their_photo(tmp_path):
    data, out = write_mixed(tmp_path / "mixed", 5, COLOURS), tmp_path / "out"
    make_masks(data, out, materials="brick,red,glass")
    boxes = sorted(label.box for label in Index.read(out).images[0].labels)
    answers = [Correction(box, n) for box, n in zip(boxes, ("red", None, "rag"), strict=True)]
    write_corrections(out, {"0.png": answers})
    assert ("red", "rag") in names_in(out)
    (data / "0.png").rename(data / "renamed.png")
    assert not make_masks(data, out).seconds
    assert names_in(out) == {("red", "rag"), ("red", "unknown?", "rag")}


def test_frames_that_show_nothing_new_are_left_out_and_a_long_video_is_sampled(tmp_path):
    frames = passing(0, ["brick"] * 40)
    still = VideoFile(write_video(tmp_path / "still.avi", [frames[20]] * 50))
    assert len(list(telling_frames(still, 0.04, Line()))) == 1
    long = VideoFile(write_video(tmp_path / "long.avi", frames))
    taken = [frame.index for frame, _ in telling_frames(long, 0.04, Line())]
    assert 90 <= len(taken) <= 99 and taken[-1] > 0.95 * len(frames)


def test_a_piece_is_followed_and_what_stays_put_is_rig():
    def square(x, y, side=20):
        return Region((x, y, x + side, y + side), np.ones((side, side), bool), (100, 200))

    images = [MaskedImage(f"a-{n:06}.jpg", "", "?", travel=(50 * n, 0)) for n in range(3)]
    regions = [{0: square(52 * n, 10, 20 + n), 1: square(90, 70)} for n in range(3)]
    tracks = follow(images, regions)
    assert tracks.pieces == [[(2, 0), (1, 0), (0, 0)]]
    assert sorted(tracks.rig) == [(0, 1), (1, 1), (2, 1)]


def test_a_video_and_names_give_a_model_whose_scores_are_called_agreement(tmp_path, sam):
    labels = np.random.default_rng(0).choice(list(MATERIALS), 24).tolist()
    video = write_video(tmp_path / "shift.avi", [f for f in passing(0, labels) for _ in range(2)])
    settings = {"segmenter.input_size": 128, "segmenter.filters": [8, 16], "segmenter.epochs": 1}
    settings |= {"classifier.size": 32, "classifier.epochs": 2, "classifier.learning_rate": 0.02}
    settings |= {"segmenter.steps": 2, "classifier.steps": 20}
    options = {"networks": {"classifier": tiny_network}, "materials": "brick,glass"}
    run = train(video, tmp_path / "run", "synthetic", settings, **options)
    image, truth = scene(0, [(30, 30), (90, 60)], MATERIALS.values())
    regions = [piece.region for piece in pieces_of(truth)]
    assert cdw_keras.load(run.folder).classify(image, regions).argmax(axis=1).tolist() == [0, 1]
    assert "agreement" in (run.folder / "report.html").read_text()
    (folder,) = tmp_path.glob("shift-labels-*")
    before = snapshot(folder)
    assert train(video, run.folder, resume=True, **options).finished
    with pytest.raises(UserError, match="already exists"):
        train(video, run.folder, **options)
    assert snapshot(folder) == before


def test_names_alone_give_a_float16_classifier_that_declines_what_fits_none(tmp_path):
    run = train(out=tmp_path / "run", materials="brick,glass")
    assert run.finished and "No accuracy was measured" in (run.folder / "report.html").read_text()
    for name, colour in COLOURS.items():
        save(tmp_path / f"photos/{name}/a.png", scene(0, [(64, 48)], [colour])[0])
    assert not predict.main([f"--model={run.folder}", f"{tmp_path}/photos", f"--out={tmp_path}/a"])
    assert [row["label"] for row in rows(tmp_path / "a/fragments.csv")] == [*MATERIALS, "unknown"]
    scores = evaluate(run.folder, tmp_path / "photos")
    assert (scores["weights"], round(scores["accuracy"]["value"], 2)) == ("float16", 0.67)
    with pytest.raises(UserError, match="0 validation pieces"):
        cdw_keras.load(run.folder).require_purity(0.9)


def test_a_video_beside_its_examples_is_footage_and_not_labelled_photos(folders):
    request = Request(folders[0], None, {}, {})
    assert Teaching.of(request, "brick,glass", None).whole_photos
    write_video(folders[0] / "shift.avi", passing(0, ["brick"]))
    assert not Teaching.of(request, "brick,glass", None).whole_photos


def test_an_empty_belt_is_said_to_be_so(tmp_path):
    done = make_masks(write_mixed(tmp_path / "bare", 2, ()), tmp_path / "out", materials="brick")
    assert "No piece was found" in done.warnings[0]


def test_labelled_photos_teach_what_the_names_do_not_say(tmp_path):
    for name, colour in zip("ab", MATERIALS.values(), strict=True):
        for index in range(5):
            save(tmp_path / f"photos/{name}/{index}.png", scene(index, [(64, 48)], [colour])[0])
    model = cdw_keras.load(train(tmp_path / "photos", tmp_path / "run", materials="a,b").folder)
    images = (scene(9, [(64, 48)], [colour])[0] for colour in MATERIALS.values())
    assert [model.predict(image)[0].label for image in images] == ["a", "b"]
    assert len(json.loads((tmp_path / "run/export/seen.json").read_text())["images"]) == 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"materials": " , "}, "1 to 50 names"),
        ({"materials": "soft_plastic,Soft plastic"}, "twice"),
        ({"materials": "brick,unknown"}, "cannot be a material"),
        ({"materials": "brick=red"}, "--describe"),
        ({"examples": "photos"}, "needs --materials"),
        ({"materials": "brick", "examples": "photos"}, "0.png is no photo in a material's folder"),
        ({"materials": "brick", "examples": "nowhere"}, "is no folder"),
        ({"materials": "brick", "settings": {"classifier.epoks": 1}}, "not a setting"),
    ],
)
def test_a_mistake_is_named_before_any_work(folders, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=words):
        train(write_mixed(tmp_path / "mixed", 1), "runs/a", **options)
    assert not list(tmp_path.glob("runs/*"))


def test_offline_the_command_says_what_it_would_download(tmp_path):
    data = write_mixed(tmp_path / "mixed", 1)
    options = ("--out", tmp_path / "out", "--materials", "a,b")
    done = command("masks", "--data", data, *options, env=OFFLINE | {"CDW_KERAS_CACHE": tmp_path})
    assert_refused(done, "siglip2", "1.5 GB")
    assert not (tmp_path / "out").exists()
