"""Backbones, the feature cache and the one training loop."""
