"""For plugin authors: starting points, and the contract suite."""
