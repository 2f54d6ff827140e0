"""Exact, tie-aware retrieval metrics and search. NumPy and numba only."""
