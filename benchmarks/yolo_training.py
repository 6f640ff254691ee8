"""The YOLO side of `time_to_ap.py`. Runs in Ultralytics's environment, in a scratch folder."""

import os
import sys
import time
from pathlib import Path

import numpy as np


def main() -> None:
    # No downloads, no installs and no usage reports.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", CI="true")
    os.environ["YOLO_CONFIG_DIR"] = str(Path.cwd())
    import torch
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    (USER_CONFIG_DIR / "Arial.ttf").touch()  # It would fetch this for plots, which are off.
    minutes, size = float(sys.argv[1]), int(sys.argv[2])
    model = YOLO("yolo11n-seg.yaml")
    # Ultralytics would leave one core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
    started = time.monotonic()
    # A step for each small batch, not for every 64 images: on a CPU the steps are few.
    options = {"batch": 4, "nbs": 4, "cache": True, "plots": False, "amp": False, "device": "cpu"}
    model.train(data="data.yaml", time=minutes / 60, imgsz=size, project=Path.cwd(), **options)
    Path("minutes").write_text(str((time.monotonic() - started) / 60))
    for split in ("val", "test"):
        for path in Path("images", split).iterdir():
            (found,) = model.predict(path, conf=0.001, max_det=100, retina_masks=True, imgsz=size)
            np.savez_compressed(
                f"{split}-{path.stem}",
                masks=found.masks.data.numpy() > 0 if found.masks else [],
                classes=found.boxes.cls.numpy().astype(int),
                scores=found.boxes.conf.numpy(),
            )


if __name__ == "__main__":
    main()
