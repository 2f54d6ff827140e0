"""The plugin interfaces, and the values that they pass."""
