"""Running a model on a line: inputs, counts, composition and their files. Needs no TensorFlow."""

from cdw_keras.runtime.line import Line
from cdw_keras.runtime.tracking import Piece, Tracker
from cdw_keras.sorting.composition import Composition

__all__ = ["Composition", "Line", "Piece", "Tracker"]
