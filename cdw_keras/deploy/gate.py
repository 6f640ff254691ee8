"""Deciding whether an export is as good as the Keras model."""

import math
from typing import Any

from cdw_keras.evaluation.metrics import TITLES

OVERALL_LOSS = 0.01
CLASS_LOSS = 0.03
METRICS = ("iou", "mask_ap", "box_ap", "recall", "precision", "accuracy")


def shortfalls(reference: dict[str, Any], candidate: dict[str, Any]) -> list[str]:
    """Why `candidate` should not be the default; empty if it may be.

    A loss counts only if it is more than one piece overall, or two of a class, and more than the
    score's own standard error. Otherwise the borderline pieces, which any rounding tips either
    way, would decide. Accuracy is among the pieces found, so the hard ones that only the candidate
    finds are not held against it.
    """

    def allowed(score: dict[str, Any], least: float, forgiven: float, pieces: int) -> float:
        value = score["value"] or 0
        return max(least, forgiven / pieces, math.sqrt(value * (1 - value) / pieces))

    pieces = reference["pieces"]
    found, also_found = (s.get("recall", {}).get("value") or 0 for s in (reference, candidate))
    extra = {"accuracy": 1 - found / also_found} if also_found > found else {}
    checks = [
        (
            TITLES[key],
            score,
            candidate[key],
            allowed(score, OVERALL_LOSS, 1.5, pieces) + extra.get(key, 0),
        )
        for key in METRICS
        if (score := reference.get(key))
    ]
    for name, scores in reference["classes"].items():
        if scores["pieces"]:
            most = allowed(scores["recall"], CLASS_LOSS, 2.5, scores["pieces"])
            after = candidate["classes"][name]["recall"]
            checks.append((f"recall of {name}", scores["recall"], after, most))
    return [
        f"{title} falls from {before['value']:.3f} to {after['value'] or 0:.3f}"
        for title, before, after, most in checks
        if (before["value"] or 0) - (after["value"] or 0) > most
    ]
