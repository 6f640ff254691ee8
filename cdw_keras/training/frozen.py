"""Training the end of a classifier on the kept activations of its frozen beginning."""

import difflib
import logging
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from cdw_keras._core.errors import UserError
from cdw_keras.data.augment import STILL, Augment
from cdw_keras.data.batches import Example
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.store import ImageStore
from cdw_keras.models.graph import retrace
from cdw_keras.training.probe import cross_validated, fit_probe, suspects
from cdw_keras.training.views import through, views_of

log = logging.getLogger(__name__)


def split_after(model: keras.Model, name: str) -> tuple[keras.Model, keras.Model]:
    """The network up to and including a layer, and the rest. Both share the model's weights."""
    if not (isinstance(model.layers[-1], keras.layers.Dense) and model.layers[-1].use_bias):
        raise UserError("With classifier.frozen the network must end in a Dense layer with a bias.")
    # A layer can end the frozen part if no connection passes it by.
    waiting: set[int] = set()
    ends = {}
    twin, calls = retrace(model)
    for layer, inputs, outputs in reversed(calls):
        if waiting == {id(outputs[0])} and inputs:
            ends[layer.name] = outputs[0]
        waiting = waiting - set(map(id, outputs)) | set(map(id, inputs))
    if name not in ends:
        close = difflib.get_close_matches(name, ends) or list(ends)[:3]
        raise UserError(
            f"classifier.frozen cannot be {name!r}. Give a layer of {model.name} that everything "
            f"passes through, such as {' or '.join(close)}."
        )
    return keras.Model(twin.input, ends[name]), keras.Model(ends[name], twin.output)


class Activations:
    """What `body` makes of each piece as it is, and of `views` - 1 augmented views of it."""

    def __init__(
        self,
        body: keras.Model,
        pieces: Pieces,
        scratch: Path,
        views: int = 1,
        augment: Augment = STILL,
        seed: int = 0,
    ) -> None:
        self._pieces, self._views = pieces, views
        self._store = ImageStore(scratch, np.float16)
        colours, rng = augment.colours(), np.random.default_rng([seed, 4])
        crops = (
            colours(crop, rng) if place >= len(pieces) else crop
            for place, crop in enumerate(views_of(pieces, views, augment, seed))
        )
        total, limit = views * len(pieces), np.finfo(np.float16).max
        for values in tqdm(through(body, crops), "frozen layers", total, False, disable=None):
            self._store.append(values.clip(-limit, limit))

    def __len__(self) -> int:
        return len(self._pieces)

    def whole(self, index: int, view: int = 0) -> Example:
        values = self._store.read(view * len(self) + index).astype(np.float32)
        return values, self._pieces.target(index)

    def random(self, rng: np.random.Generator, _: Augment, index: int | None = None) -> Example:
        return self.whole(self._pieces.pick(rng, index), int(rng.integers(self._views)))


def prepare_top(
    top: keras.Model, kept: Activations, pieces: Pieces, smoothing: float
) -> np.ndarray:
    """Stop drawing the pieces whose labels look wrong, and return cross-validated probabilities.

    If pretrained layers are to be tuned, the last layer is first fitted alone: a head that starts
    right leaves them undisturbed (Kumar et al., 2022). So is a last layer that is all that trains,
    which small steps would not bring to the features' scale.
    """
    head, classes, tuning = top.layers[-1], pieces.classes, len(top.input_shape) > 2
    rows: Iterable[np.ndarray] = (kept.whole(index)[0] for index in range(len(pieces)))
    if tuning:
        twin, calls = retrace(top)
        rows = through(keras.Model(twin.input, calls[-1].inputs[0]), rows)
    features = np.stack(list(rows))
    probabilities = cross_validated(features, classes, head.units)
    wrong = suspects(probabilities, classes)
    if wrong.any():
        log.info("  %d of %d labels look wrong, and are not trained on", wrong.sum(), len(wrong))
    pieces.avoid(wrong)
    if tuning or len(top.trainable_weights) == len(head.weights):
        head.set_weights(fit_probe(features[~wrong], classes[~wrong], head.units, smoothing))
    return probabilities
