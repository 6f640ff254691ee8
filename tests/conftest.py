import os
from pathlib import Path

import pytest
from helpers import QUICK, command, write_photos
from hypothesis import settings

from cdw_keras.data.synthetic import write_scenes

os.environ["NUMBA_DISABLE_JIT"] = "1"  # as in the masks command
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--network", action="store_true", help="also run the tests that download")


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not item.config.getoption("--network"):
        pytest.skip("needs --network")
    if item.get_closest_marker("real_data") and not os.environ.get("CDW_KERAS_TEST_DATA"):
        pytest.skip("needs CDW_KERAS_TEST_DATA")


@pytest.fixture(scope="session")
def real():
    return Path(os.environ["CDW_KERAS_TEST_DATA"])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "scenes"
    return write_scenes(folder, {"train": 16, "val": 5, "test": 5}, (256, 256))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scenes):
    """A short two-stage run on synthetic scenes, made by the command with the network off."""
    folder = tmp_path_factory.mktemp("runs") / "two stage"
    done = command("train", "--data", scenes, "--out", folder, *QUICK)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="session")
def classifier_options(photos):
    settings = ("classifier.size=32", "classifier.steps=20", "classifier.batch_size=16")
    options = [part for setting in settings for part in ("--set", setting)]
    return ["--data", photos, "--recipe", "synthetic", "--epochs", 4, *options]


@pytest.fixture(scope="session")
def classified(tmp_path_factory, classifier_options):
    """A short run of a classifier alone."""
    folder = tmp_path_factory.mktemp("runs") / "classifier"
    done = command("train", "--out", folder, *classifier_options)
    assert (done.returncode, done.stderr) == (0, "")
    return folder
