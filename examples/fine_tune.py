"""Teach the bundled model your own materials. It keeps what it knew of those that stay.

    python examples/fine_tune.py DATA RUN [KEY=VALUE ...]

The same as `python -m cdw_keras.train --data DATA --out RUN --from belt`.
"""

import sys

import cdw_keras
from cdw_keras.training import train
from cdw_keras.training.recipe import parse_settings

run = train(
    sys.argv[1], sys.argv[2], settings={"start_from": "belt"} | parse_settings(sys.argv[3:])
)
print(cdw_keras.load("belt").labels, "became", cdw_keras.load(run.folder).labels)
