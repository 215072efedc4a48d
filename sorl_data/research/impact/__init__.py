"""Studies of delayed ad impact: simulated customers, the online learners and their regret."""
