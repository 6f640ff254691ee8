import json
import shutil
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_refused, command, python, rows, save, snapshot, texture
from pycocotools.coco import COCO

import cdw_keras
from cdw_keras._core.console import COMMANDS
from cdw_keras.artifacts.manifest import BUNDLED
from cdw_keras.data.synthetic import render_scene

SCENE = render_scene(424242, (640, 640))[0]
HEAVY = ("tensorflow", "keras", "pandas", "matplotlib", "scipy", "pycocotools", "pydantic")


def imported(done):
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_outputs_agree_with_the_python_api(tmp_path):
    save(tmp_path / "=1+1/<b>.png", SCENE)
    save(tmp_path / "other/<b>.png", np.full_like(SCENE, 30))
    save(tmp_path / "other/broken.jpg", "x")
    done = command("predict", "--model", "belt", "=1+1", "other", "--out", "out", cwd=tmp_path)
    assert done.returncode == 1
    assert "broken.jpg" in done.stderr and len(done.stderr.splitlines()) == 1

    fragments = cdw_keras.load("belt").predict(SCENE)
    table, coco = rows(tmp_path / "out/fragments.csv"), COCO(tmp_path / "out/fragments.json")
    assert len(fragments) >= 5 and len(coco.imgs) == 2
    for fragment, row, annotation in zip(fragments, table, coco.anns.values(), strict=True):
        assert (row["source"], row["label"]) == ("'=1+1/<b>.png", fragment.label)
        assert tuple(int(row[key]) for key in ("x0", "y0", "x1", "y1")) == fragment.box
        assert fragment.mask()[int(row["pick_y"]), int(row["pick_x"])]
        assert np.array_equal(coco.annToMask(annotation), fragment.mask())
        assert coco.cats[annotation["category_id"]]["name"] == fragment.label
    assert len(list((tmp_path / "out/overlays").iterdir())) == 2
    report = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;.png" in report and "<b>.png" not in report and "broken.jpg" in report


def test_earlier_results_are_kept_unless_overwritten(tmp_path):
    options = ("--model", "belt", save(tmp_path / "a.png", SCENE).parent, "--out", tmp_path / "out")
    assert command("predict", *options).returncode == 0
    save(tmp_path / "out/overlays/mine-1.jpg", SCENE)
    before = snapshot(tmp_path / "out")
    assert_refused(command("predict", *options), "--overwrite")
    assert command("predict", *options, "--overwrite").stdout.startswith("1 images")
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("name", ["predict", "benchmark"])
def test_device_commands_import_nothing_heavy(tmp_path, name):
    extra = (
        [save(tmp_path / "a.png", SCENE), "--out", "out"] if name == "predict" else ["--frames", 2]
    )
    env = {"CDW_KERAS_VERBOSE": "1"}
    done = python("-X", "importtime", "-m", f"cdw_keras.{name}", "--model", "belt", *extra, env=env)
    assert done.returncode == 0
    assert "ai_edge_litert" in imported(done) and not imported(done) & set(HEAVY)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_imports_no_library(name):
    done = python(
        "-X", "importtime", "-m", f"cdw_keras.{name}", "--help", env={"CDW_KERAS_VERBOSE": "1"}
    )
    assert done.stdout.startswith(f"usage: python -m cdw_keras.{name}")
    assert "argparse" in imported(done) and not imported(done) & {"numpy", *HEAVY}
    assert f"cdw_keras.{name} " in python("-m", "cdw_keras").stdout


def edit_spec(change):
    def edit(folder):
        spec = json.loads((folder / "model.json").read_text())
        save(folder / "model.json", spec | change)

    return edit


def flip_a_byte(folder):
    content = bytearray((folder / "classifier-int8.tflite").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "classifier-int8.tflite").write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (shutil.rmtree, "does not exist"),
        (flip_a_byte, "classifier-int8.tflite is damaged"),
        (lambda folder: (folder / "segmenter-int8.tflite").unlink(), "is missing"),
        (lambda folder: save(folder / "model.json", "{"), "not readable JSON"),
        (edit_spec({"format_version": 99}), "Upgrade cdw_keras"),
        (edit_spec({"labels": ["a"]}), "wrong number of labels"),
        (edit_spec({"classifier": {"size": "big"}}), "is damaged"),
        (edit_spec({"sha256": 5}), "is damaged"),
    ],
)
def test_a_damaged_model_gets_one_line(tmp_path, damage, words):
    damage(shutil.copytree(BUNDLED / "belt", tmp_path / "model"))
    photo = save(tmp_path / "a.png", texture(0))
    options = ("--model", tmp_path / "model", "--weights", "int8", "--out", tmp_path / "out")
    done = command("predict", photo, *options)
    assert_refused(done, tmp_path / "model", words)
    assert not (tmp_path / "out").exists()


def test_a_missing_or_empty_input_gets_one_line(tmp_path):
    for path, words in [(tmp_path / "a.jpg", "does not exist"), (tmp_path, "holds no images")]:
        assert_refused(command("predict", "--model", "belt", path, "--out", "out"), path, words)


def test_the_bundled_model_is_small_and_runs_in_int8():
    assert sum(path.stat().st_size for path in (BUNDLED / "belt").glob("*-int8.*")) < 4e6
    model = cdw_keras.load("belt", threads=2, weights="int8")
    assert (model.weights, model.labels) == ("int8", ["bricks", "concrete", "tiles"])
    assert len(model.predict(render_scene(1, (640, 640))[0])) >= 4
    assert model.predict(np.zeros((480, 640, 3), np.uint8)) == []


def test_household_is_small_and_names_a_whole_photo(tmp_path):
    assert sum(path.stat().st_size for path in (BUNDLED / "household").iterdir()) < 6e6
    model = cdw_keras.load("household")
    assert model.weights == "float16"
    assert model.labels == ["cardboard", "glass", "metal", "paper", "plastic", "trash"]
    photo = save(tmp_path / "a.png", texture(0, (91, 201)))
    done = command("predict", "--model", "household", photo, "--out", tmp_path / "out")
    assert (done.returncode, done.stderr) == (0, "")
    (row,) = rows(tmp_path / "out/fragments.csv")
    assert [row[key] for key in ("x1", "y1", "pick_x", "pick_y")] == ["201", "91", "100", "45"]


@pytest.mark.network
def test_a_device_install_from_git_predicts_without_tensorflow(tmp_path):
    assert python("-m", "venv", tmp_path / "env").returncode == 0
    device = {
        "executable": tmp_path
        / "env"
        / ("Scripts" if sys.platform == "win32" else "bin")
        / "python"
    }
    for options in (
        ("-r", ROOT / "requirements-device.txt"),
        ("--no-deps", f"git+{ROOT.as_uri()}"),
    ):
        done = python("-m", "pip", "install", "--no-compile", *options, **device)
        assert done.returncode == 0, done.stderr
    photo = save(tmp_path / "a.png", render_scene(1, (640, 640))[0])
    assert (
        command("predict", "--model", "belt", photo, "--out", tmp_path / "out", **device).returncode
        == 0
    )
    assert len(rows(tmp_path / "out/fragments.csv")) >= 4
    assert "float16" in command("benchmark", "--model", "belt", "--frames", 2, **device).stdout
    assert_refused(command("train", **device), "full install")
