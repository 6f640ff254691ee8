"""The YOLO side of `versus_yolo.py`. Runs in Ultralytics's environment, in a scratch folder.

The networks are untrained: they find nothing, so they spend no time on suppression or masks.
Each is timed by the runtime's own call, without Ultralytics's wrapper. Both favour YOLO.
Given a video as well, it times that: decoding in a thread, the network and ByteTrack.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

Runner = Callable[[np.ndarray], object]


def build_runners(frames: np.ndarray, threads: int, task: str) -> dict[str, Runner]:
    # No downloads, no installs and no usage reports.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", CI="true", NNCF_CI="1")
    import nncf
    import onnxruntime
    import openvino
    from ultralytics import YOLO

    runners: dict[str, Runner] = {}
    for name in (f"yolo11n-{task}", f"yolo26n-{task}"):
        YOLO(f"{name}.yaml").save(f"{name}.pt")
        file = YOLO(f"{name}.pt").export(format="onnx", imgsz=frames.shape[1:3])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        runners[f"{name}, ONNX Runtime"] = lambda x, s=session: s.run(None, {"images": x})
        core = openvino.Core()
        samples = nncf.Dataset(list(frames), as_input)
        quantised = nncf.quantize(
            core.read_model(file), samples, preset=nncf.QuantizationPreset.MIXED, subset_size=4
        )
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        compiled = core.compile_model(quantised, "CPU", settings)
        runners[f"{name}, OpenVINO int8"] = lambda x, c=compiled: c(x, share_outputs=True)
        compiled = core.compile_model(file, "CPU", settings)
        runners[f"{name}, OpenVINO"] = lambda x, c=compiled: c(x, share_outputs=True)
    return runners


def as_input(frame: np.ndarray) -> np.ndarray:
    return np.multiply(frame.transpose(2, 0, 1)[None], 1 / 255, dtype=np.float32, order="C")


def centre_square(photo: np.ndarray) -> np.ndarray:
    """What Ultralytics's classifiers see, by a cheaper resize than its own."""
    side = min(photo.shape[:2])
    top, left = ((length - side) // 2 for length in photo.shape[:2])
    return cv2.resize(photo[top : top + side, left : left + side], (224, 224))


def time_video(runner: Runner, file: str, size: tuple[int, int]) -> list[float]:
    """Seconds a frame. An untrained network finds nothing, so ByteTrack gets the true boxes."""
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import YAML, IterableSimpleNamespace
    from ultralytics.utils.checks import check_yaml

    tracker = BYTETracker(IterableSimpleNamespace(**YAML.load(check_yaml("bytetrack.yaml"))))
    with open("boxes.json") as stream:  # noqa: PTH123
        boxes = json.load(stream)
    started, capture = time.perf_counter(), cv2.VideoCapture(file)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(capture.read)
        for found in boxes:
            frame, pending = pending.result()[1], pool.submit(capture.read)
            runner(as_input(cv2.resize(frame, size)))
            rows = np.array([[*box, 0.9, 0] for box in found], np.float32).reshape(-1, 6)
            tracker.update(Boxes(rows, frame.shape[:2]), frame)
    return [(time.perf_counter() - started) / len(boxes)]


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # The libraries' chatter must stay out of the replies.
    frames = np.load("frames.npy")
    threads, task, *video = sys.argv[1:]
    prepare = centre_square if task == "cls" else lambda frame: frame
    runners = build_runners(np.stack([prepare(frame) for frame in frames]), int(threads), task)
    print(json.dumps(list(runners)), file=replies)
    for line in sys.stdin:
        seconds = []
        if video:
            seconds = time_video(runners[line.strip()], video[0], frames.shape[2:0:-1])
        for frame in [] if video else frames:
            started = time.perf_counter()
            runners[line.strip()](as_input(prepare(frame)))
            seconds.append(time.perf_counter() - started)
        print(json.dumps(seconds), file=replies)


if __name__ == "__main__":
    main()
