"""Builds each logged day into auctions, episodes and transitions, and reads them back."""
