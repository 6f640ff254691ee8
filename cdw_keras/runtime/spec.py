"""Everything about a model but its weights."""

from dataclasses import dataclass, field
from typing import Any, get_args

from cdw_keras.runtime.geometry import Hide

FEATURE_SET = 2  # numbers the choice of features that `models.graph.for_export` makes


@dataclass(frozen=True)
class SegmenterSpec:
    """Lengths are in pixels of the network's input; a size is the square root of an area."""

    height: int
    width: int
    min_size: float  # smaller blobs are dropped
    min_objectness: float | None  # None keeps every blob; the export chooses a value
    keep_aspect: bool = True  # False: the whole image is stretched to one input
    max_scale: float = 4.0  # a small image is enlarged no more

    def __post_init__(self) -> None:
        if not (min(self.height, self.width) >= 16 and self.max_scale >= 1):
            raise ValueError("the segmenter's sizes are out of range")
        if not (self.min_size >= 0 and 0 <= (self.min_objectness or 0) <= 1):
            raise ValueError("the segmenter's thresholds are out of range")


@dataclass(frozen=True)
class ClassifierSpec:
    size: int
    margin: float
    hide: Hide
    min_confidence: float  # below this the label is "unknown"
    keep_aspect: bool = True  # False: the box is stretched to a square

    def __post_init__(self) -> None:
        if not (self.size > 0 and self.margin > 0 and 0 <= self.min_confidence <= 1):
            raise ValueError("the classifier's settings are out of range")
        if self.hide not in get_args(Hide):
            raise ValueError(f"hide is {self.hide!r}")


@dataclass(frozen=True)
class Spec:
    labels: list[str]
    classifier: ClassifierSpec
    segmenter: SegmenterSpec | None  # None for a classifier alone
    default_weights: str = "int8"
    sha256: dict[str, str] = field(default_factory=dict)  # by file name
    provenance: dict[str, Any] = field(default_factory=dict)
    licence: str = ""
    feature_set: int = FEATURE_SET  # of the classifier's further outputs, and so of its calibration

    @property
    def input_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Each stage's input without the batch axis, in the order that they run."""
        shapes = {"classifier": (self.classifier.size, self.classifier.size, 3)}
        if self.segmenter:
            return {"segmenter": (self.segmenter.height, self.segmenter.width, 3), **shapes}
        return shapes

    @staticmethod
    def from_dict(content: dict[str, Any]) -> Spec:
        labels, segmenter = content["labels"], content["segmenter"]
        if not (isinstance(labels, list) and labels and all(isinstance(x, str) for x in labels)):
            raise ValueError("labels is not a list of names")
        if not all(isinstance(content.get(key), dict) for key in ("sha256", "provenance")):
            raise ValueError("sha256 and provenance must be objects")
        stages: dict[str, Any] = {
            "classifier": ClassifierSpec(**content["classifier"]),
            "segmenter": SegmenterSpec(**segmenter) if segmenter else None,
        }
        return Spec(**content | stages)
