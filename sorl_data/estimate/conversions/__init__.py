"""Real conversions, which come late: how many are still to come, and how they compare to pCVR."""
