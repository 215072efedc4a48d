"""Whether the logs of a day, and of each campaign, are sound enough to learn from."""
