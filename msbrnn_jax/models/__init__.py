"""Flax Linen modules: backbones, the streams built on them, and the temporal head."""
