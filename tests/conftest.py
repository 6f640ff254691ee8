import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import QUICK, command, write_photos
from hypothesis import settings

from cdw_keras.data.synthetic import write_scenes

os.environ["NUMBA_DISABLE_JIT"] = "1"  # as in the masks command
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--network", action="store_true", help="also run the tests that download")
    parser.addoption("--slow", action="store_true", help="also run the longest trainings")


def pytest_runtest_setup(item):
    for name in ("network", "slow"):
        if item.get_closest_marker(name) and not item.config.getoption(name):
            pytest.skip(f"needs --{name}")
    if item.get_closest_marker("real_data") and not os.environ.get("CDW_KERAS_TEST_DATA"):
        pytest.skip("needs CDW_KERAS_TEST_DATA")


@pytest.fixture(scope="session")
def real():
    return Path(os.environ["CDW_KERAS_TEST_DATA"])


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Fill a folder once for all of pytest-xdist's processes."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(base / name, ignore_errors=True)
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return folder


def train_by_command(*options):
    """With the network off."""

    def fill(folder):
        done = command("train", "--out", folder, *options)
        assert (done.returncode, done.stderr) == (0, "")

    return fill


@pytest.fixture(scope="session")
def scenes(once):
    counts = {"train": 16, "val": 5, "test": 5}
    return once("scenes", lambda folder: write_scenes(folder, counts, (256, 256)))


@pytest.fixture(scope="session")
def trained(once, scenes):
    """A short two-stage run on synthetic scenes."""
    return once("two stage", train_by_command("--data", scenes, *QUICK))


@pytest.fixture(scope="session")
def photos(once):
    return once("photos", write_photos)


@pytest.fixture(scope="session")
def classifier_options(photos):
    settings = ("classifier.size=32", "classifier.steps=20", "classifier.batch_size=16")
    options = [part for setting in settings for part in ("--set", setting)]
    return ["--data", photos, "--recipe", "synthetic", "--epochs", 4, *options]


@pytest.fixture(scope="session")
def classified(once, classifier_options):
    """A short run of a classifier alone."""
    return once("classifier", train_by_command(*classifier_options))
