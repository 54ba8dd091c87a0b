"""Layers that hold non-trainable state, so that it is saved with the weights."""
