"""Times treecomm beside what PyTorch programs do today. `bench/compare/run` starts it."""
