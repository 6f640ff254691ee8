import csv
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": os.devnull}
QUICK = [
    *("--recipe", "synthetic", "--epochs", "3"),
    *("--set", "segmenter.input_size=128", "--set", "classifier.size=32"),
]
COLOURS = {"=1+1": (200, 60, 40), "<b>glass": (50, 170, 80), "papír $x$": (60, 80, 210)}


def python(*args, executable=sys.executable, env=OFFLINE, cwd=None):
    """Run Python away from the checkout, so that it imports the installed package."""
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            [executable, *map(str, args)],
            capture_output=True,
            text=True,
            cwd=cwd or folder,
            env=env,
        )


def command(name, *args, **options):
    return python("-m", f"cdw_keras.{name}", *args, **options)


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert str(word) in done.stderr


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def snapshot(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def texture(seed, shape=(48, 64), colour=(128, 128, 128)):
    """A picture that differs from that of every other seed."""
    rng = np.random.default_rng(seed)
    coarse = cv2.resize(rng.normal(0, 35, (6, 8)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    return ((coarse + rng.normal(0, 8, shape))[..., None] + colour).clip(0, 255).astype(np.uint8)


def save(path, content, **options):
    """Write pixels, JSON or text, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    else:
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_bytes(text.encode(options.get("encoding", "utf-8")))
    return path


def tiny_network(shape, outputs):
    """A classifier that trains and exports in seconds."""
    import keras

    pixels = keras.Input(shape)
    x = keras.layers.Conv2D(8, 3, strides=2)(keras.layers.Rescaling(1 / 64, -2)(pixels))
    x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.5)(x))
    return keras.Model(
        pixels, keras.layers.Dense(outputs)(keras.layers.GlobalAveragePooling2D()(x))
    )


def belt_frames(seed, step, shape=(256, 256), length=4, pieces=5):
    """Frames of a synthetic belt that moves up by `step` pixels each, and its pieces."""
    from cdw_keras.data.synthetic import render_scene

    strip, found = render_scene(seed, (length * shape[0], shape[1]), length * pieces)
    strip = np.pad(strip, ((shape[0], shape[0]), (0, 0), (0, 0)), constant_values=30)
    return [strip[y : y + shape[0]] for y in range(0, len(strip) - shape[0], step)], found


def write_video(path, frames, codec="MJPG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def write_photos(folder, count=20):
    for number, (label, colour) in enumerate(COLOURS.items()):
        for index in range(count):
            save(folder / label / f"{index}.png", texture(1000 * number + index, colour=colour))
    return folder
