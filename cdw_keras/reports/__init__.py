"""Overlays, plots and HTML. `overlay`, `html` and `predictions` run on a device too."""
