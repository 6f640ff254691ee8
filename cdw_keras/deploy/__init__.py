"""SavedModel and TFLite exports, and the check that they lose no accuracy."""
