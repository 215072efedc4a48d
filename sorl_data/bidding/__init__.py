"""One decision, as training and serving share it. It needs numpy and nothing else."""
