"""Labelled images: reading, auditing, splitting and feeding them to Keras.

Importing this package is cheap; `pipelines` and `embedding` bring in TensorFlow.
"""
