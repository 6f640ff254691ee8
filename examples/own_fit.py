"""One of our models, our tf.data pipeline and our callbacks, in your own `fit`.

    python examples/own_fit.py DATA LOGS

Run it again and it continues from its checkpoint.
"""

import sys
from pathlib import Path

import keras

from cdw_keras import models
from cdw_keras.checking import check_dataset
from cdw_keras.data.augment import Augment
from cdw_keras.data.pieces import ROOM_TO_TURN, Pieces
from cdw_keras.data.pipelines import ordered_batches, training_batches
from cdw_keras.data.readers import read_dataset
from cdw_keras.runtime.spec import ClassifierSpec
from cdw_keras.training.callbacks import Checkpoint, ConfusionMatrix

EPOCHS, STEPS, logs = 3, 20, Path(sys.argv[2])
dataset = check_dataset(read_dataset(sys.argv[1]), weights="none").dataset
labels = sorted(dataset.taught("train"))
crop = ClassifierSpec(size=32, margin=1.0, hide="neighbours", min_confidence=0)
training = Pieces(dataset.split("train"), labels, crop, ROOM_TO_TURN)
validation = Pieces(dataset.split("val"), labels, crop)

model = models.build_mobilenet_v4((32, 32, 3), len(labels), short=True)
confusion, checkpoint = (
    ConfusionMatrix(logs, labels),
    Checkpoint(logs / "state.npz", logs / "history.csv"),
)
model.compile(
    "adam", keras.losses.CategoricalCrossentropy(from_logits=True), metrics=[confusion.metric]
)
done = checkpoint.restore(model)
model.fit(
    training_batches(training.random, len(training), Augment(), "balanced", 16, 0, done * STEPS),
    validation_data=ordered_batches(validation.whole, len(validation), 16),
    initial_epoch=done,
    epochs=EPOCHS,
    steps_per_epoch=STEPS,
    callbacks=[confusion, checkpoint],
    shuffle=False,
    verbose=2,
)
checkpoint.restore_best()
