"""A U-Net that reads a fourth channel, such as height above the belt.

    python examples/depth_channel.py

The data is synthetic: black pieces on a black belt, which only the fourth channel shows. The
`train` command reads three channels, so this is a plain Keras fit.
"""

import keras
import numpy as np

from cdw_keras import models
from cdw_keras.data.synthetic import render_scene
from cdw_keras.training.objectives import ForegroundOverlap, plain_mask_loss

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
masks = np.array(
    [np.any([r.mask() for _, r in render_scene(i, (96, 96), 2)[1]], axis=0) for i in range(48)]
)
targets = masks[..., None].astype(np.float32)
height = 20 + 100 * targets + rng.normal(0, 8, targets.shape)  # scaled to 0 to 255, like a colour
pixels = np.concatenate([rng.normal(30, 3, (*masks.shape, 3)), height], axis=-1).astype(np.float32)

model = models.build_unet((96, 96, 4), num_classes=1, filters=(8, 16), slim=True)
model.compile(keras.optimizers.Adam(0.02), plain_mask_loss, metrics=[ForegroundOverlap()])
model.fit(pixels[:40], targets[:40], batch_size=4, epochs=8, verbose=0)
print(f"IoU {model.evaluate(pixels[40:], targets[40:], return_dict=True, verbose=0)['iou']:.3f}")
