"""Name a photo with an export's SavedModel, in plain TensorFlow.

python examples/saved_model.py EXPORT_FOLDER PHOTO
"""

import json
import sys
from pathlib import Path

import tensorflow as tf

folder = Path(sys.argv[1])
spec = json.loads((folder / "model.json").read_text(encoding="utf-8"))
classifier = tf.saved_model.load(folder / "saved_model" / "classifier")

photo = tf.io.decode_image(tf.io.read_file(sys.argv[2]), channels=3)  # It ignores EXIF rotation.
side, size = round(max(photo.shape[:2]) * spec["classifier"]["margin"]), spec["classifier"]["size"]
crop = tf.image.resize(
    tf.image.resize_with_crop_or_pad(photo, side, side), (size, size), antialias=True
)
logits = classifier.signatures["serving_default"](pixels=tf.cast(crop[None], tf.uint8))["logits"]
print(json.dumps(spec["labels"][int(tf.argmax(logits[0]))]))
