"""How many threads to use."""

import cv2


def default_threads() -> int:
    return min(cv2.getNumberOfCPUs(), 4)  # OpenCV's count honours affinity and container quotas.
