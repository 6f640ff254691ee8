"""Writing SavedModels."""

from collections.abc import Mapping
from pathlib import Path

import keras

from cdw_keras.evaluation.tensorflow_models import SAVED_MODEL, serving_function


def write_saved_model(
    shapes: Mapping[str, tuple[int, int, int]], networks: Mapping[str, keras.Model], export: Path
) -> None:
    """One SavedModel for each stage; `serving_default` maps uint8 `pixels` to `logits`."""
    for stage, shape in shapes.items():
        archive = keras.export.ExportArchive()
        archive.track(networks[stage])
        archive.add_endpoint("serving_default", serving_function(networks[stage], shape))
        archive.write_out(str(export / SAVED_MODEL / stage), verbose=False)
