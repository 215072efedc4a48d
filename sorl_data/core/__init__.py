"""The mathematics that training and serving share. It imports numpy and nothing else."""
