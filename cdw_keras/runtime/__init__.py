"""From pixels to fragments. Imports NumPy, OpenCV, Pillow and LiteRT only."""
