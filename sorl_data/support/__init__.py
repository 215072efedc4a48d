"""Helpers that know nothing of bidding."""
