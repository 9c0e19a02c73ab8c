"""Training, pruning and comparing networks."""
