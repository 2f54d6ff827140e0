"""Attention blocks and hash layers, which combine with any deep method by name."""
