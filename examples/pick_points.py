"""Print where to grab each fragment of a photo: python examples/pick_points.py MODEL PHOTO"""

import sys

import cdw_keras
from cdw_keras.runtime.images import read_image

model = cdw_keras.load(sys.argv[1])
for fragment in model.predict(read_image(sys.argv[2])):
    print(
        f"{fragment.label} ({fragment.confidence:.0%}): pick at {fragment.pick_point}, "
        f"turned {fragment.orientation:.0f}°, {fragment.area} px"
    )
