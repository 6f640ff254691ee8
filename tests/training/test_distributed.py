"""Several devices and machines. Each worker is a real process on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
from helpers import OFFLINE, assert_refused, command, python, rows, save

pytestmark = pytest.mark.slow

# Without BatchNorm, which each replica computes for itself, sharding must not change the result.
SCRIPT = """
import sys
from cdw_keras._core import console
from cdw_keras.training import train

def network(shape, outputs):
    import keras
    layers = keras.layers
    pixels = keras.Input(shape)
    x = layers.Conv2D(4, 3, activation="relu", name="conv")(layers.Rescaling(1 / 64, -2)(pixels))
    return keras.Model(pixels, layers.Dense(outputs)(layers.GlobalAveragePooling2D()(x)))

def main():
    data, out, devices, *frozen = sys.argv[1:]
    strategy = None
    if devices == "2":
        import tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    stage = {"size": 32, "epochs": 5, "steps": 12, "batch_size": 8, "learning_rate": 0.02}
    stage |= {"frozen": frozen[0], "views": 2} if frozen else {}
    settings = {f"classifier.{key}": value for key, value in stage.items()}
    train(data, out, "synthetic", settings, True, {"classifier": network}, strategy)
    return 0

console.run(main)
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return save(tmp_path_factory.mktemp("script") / "run.py", SCRIPT)


@pytest.fixture(scope="module")
def alone(script, photos):
    done = python(script, photos, script.parent / "run", 1)
    assert (done.returncode, done.stderr) == (0, "")
    return script.parent / "run"


def assert_same_model(run, reference):
    ours, theirs = (keras.saving.load_model(r / "classifier.keras") for r in (run, reference))
    for weight, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(weight, expected, atol=2e-3)
    confusion = "logs/classifier/confusion/epoch-005.csv"
    assert rows(run / confusion) == rows(reference / confusion)
    assert json.loads((run / "metrics.json").read_text())["test"]["accuracy"]["value"] > 0.85


def test_frozen_layers_work_on_two_devices(script, photos, tmp_path):
    done = python(script, photos, tmp_path / "run", 2, "conv")
    assert (done.returncode, done.stderr) == (0, "")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["test"]["accuracy"]["value"] > 0.85


@contextlib.contextmanager
def workers(*commands):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (first, second)]}
    with contextlib.ExitStack() as stack:
        processes = []
        for index, arguments in enumerate(commands):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=OFFLINE | {"TF_CONFIG": config, "no_proxy": "127.0.0.1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def test_two_logical_devices_train_the_same_model(script, photos, alone, tmp_path):
    done = python(script, photos, tmp_path / "run", 2)
    assert (done.returncode, done.stderr) == (0, "")
    assert_same_model(tmp_path / "run", alone)


def test_two_machines_survive_a_kill_and_train_the_same_model(script, photos, alone, tmp_path):
    commands = [(script, photos, tmp_path / name, 1) for name in ("run", "unused")]
    with workers(*commands) as (chief, other):
        while chief.poll() is None and not (tmp_path / "run/classifier.checkpoint.npz").exists():
            time.sleep(0.01)
        other.kill()
        said = chief.communicate(timeout=200)[0]
    assert chief.returncode == 2 and "has stopped" in said and "Traceback" not in said
    with workers(*commands) as processes:
        said = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], said
    assert "classifier 1/5" not in said[0] and "classifier 5/5" in said[0]
    assert not (tmp_path / "unused").exists()
    assert_same_model(tmp_path / "run", alone)


def test_a_bad_tf_config_is_named(tmp_path):
    done = command("train", "--out", tmp_path / "run", env=OFFLINE | {"TF_CONFIG": '{"task": 1}'})
    assert_refused(done, "TF_CONFIG", "HOST:PORT")
