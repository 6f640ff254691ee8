"""A SavedModel for each stage, whose `serving_default` takes any number of images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cdw_keras._core.errors import UserError
from cdw_keras.artifacts.manifest import REMEDY
from cdw_keras.deploy.formats.native import FunctionNetwork, serving_function
from cdw_keras.deploy.formats.untrusted import require_arithmetic_only
from cdw_keras.runtime.backends import Network


def write(
    network: keras.Model,
    shape: tuple[int, int, int],
    weights: str,
    examples: Sequence[np.ndarray],
    path: Path,
) -> None:
    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serving_default", serving_function(network, shape))
    archive.write_out(str(path), verbose=False)


def open_network(path: Path, *_: Any) -> Network:
    try:
        require_arithmetic_only(path)
        module = tf.saved_model.load(str(path))
        return FunctionNetwork(module.serving_default, module)
    except UserError:
        raise
    except (OSError, ValueError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(f"{path} is missing or damaged. {REMEDY}") from error
