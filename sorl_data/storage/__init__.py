"""Paths, atomic writes and locks: how a workspace is kept, whatever is kept in it."""
