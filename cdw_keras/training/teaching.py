"""Distillation: a trained classifier labels crops for the one in training."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from cdw_keras.data.augment import Augment
from cdw_keras.data.batches import Draw, Example
from cdw_keras.data.dataset import Sample
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.store import ImageStore
from cdw_keras.errors import UserError
from cdw_keras.files import atomic
from cdw_keras.models.weights import load_network
from cdw_keras.names import fold
from cdw_keras.runs import Run
from cdw_keras.runtime.geometry import resize
from cdw_keras.runtime.spec import Spec, find_export
from cdw_keras.training.networks import keras_file_of
from cdw_keras.training.recipe import Recipe
from cdw_keras.training.views import through, views_of

log = logging.getLogger(__name__)


def copy_teacher(model: str, run: Run) -> None:
    """Store a model's classifier in a new run, with its logits in the order of the run's labels."""
    known = Spec.read(find_export(model)).labels
    if sorted(map(fold, known)) != sorted(map(fold, run.spec.labels)):
        raise UserError(
            f"The teacher {model} knows {', '.join(known)}, but the data has "
            f"{', '.join(run.spec.labels)}. Train a teacher on this data."
        )
    network = load_network(keras_file_of(model, "classifier"))
    order = [[*map(fold, known)].index(fold(label)) for label in run.spec.labels]
    with atomic(run.teacher_file) as partial:
        keras.Model(network.input, keras.ops.take(network.output, order, axis=1)).save(partial)


def training_crops(samples: Sequence[Sample], recipe: Recipe, run: Run) -> tuple[Pieces, Draw]:
    """The classifier's training pieces, and a draw from them, with the recipe's teacher if any."""
    stage, spec = recipe.classifier, run.spec
    if stage.teacher:
        lessons = Lessons(samples, recipe, run)
        return lessons.pieces, lessons.random
    pieces = Pieces.for_training(samples, spec.labels, spec.classifier, stage.augment, run.folder)
    return pieces, pieces.random


class Lessons:
    """The student's crops: some are views that the teacher labelled, the rest are new."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe, run: Run) -> None:
        stage, spec, teacher = recipe.classifier, run.spec, load_network(run.teacher_file)
        self._views, self._share, self._size = int(stage.views), stage.teacher_share, stage.size
        side = teacher.input_shape[1]
        crops = replace(spec.classifier, size=max(spec.classifier.size, side))
        self.pieces = Pieces.for_training(samples, spec.labels, crops, stage.augment, run.folder)
        self._store = ImageStore(run.folder)

        def shown() -> Iterator[np.ndarray]:
            views = views_of(self.pieces, self._views, stage.augment, recipe.seed)
            for view in tqdm(views, "teacher", self._views * len(self.pieces), False, disable=None):
                self._store.append(self._shrunk(view))
                yield resize(view, side, side)

        if run.lessons_file.exists():  # The teacher's part takes longest, so a resume skips it.
            deque(shown(), maxlen=0)
        else:
            log.info("The teacher labels %d × %d crops", self._views, len(self.pieces))
            probabilities = softmax(np.stack(list(through(teacher, shown()))), axis=1)
            with atomic(run.lessons_file) as partial:
                np.save(partial, probabilities)
        self._targets = np.load(run.lessons_file)

    def _shrunk(self, crop: np.ndarray) -> np.ndarray:
        return resize(crop, int(self._size), int(self._size))

    def random(
        self, rng: np.random.Generator, augment: Augment, index: int | None = None
    ) -> Example:
        index = self.pieces.pick(rng, index)
        if rng.random() >= self._share:
            crop, label = self.pieces.random(rng, augment, index)
            return self._shrunk(crop), label
        place = int(rng.integers(self._views)) * len(self.pieces) + index
        view = np.rot90(self._store.read(place), int(rng.integers(4)) * (augment.rotate == 180))
        view = view[:, ::-1] if augment.flip and rng.random() < 0.5 else view
        return np.ascontiguousarray(view), self._targets[place]
