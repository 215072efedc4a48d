"""Paths, writes and locks: how a workspace is kept, whatever is kept in it.

The rest of the package takes its paths from `layout` and its lock names from `locks`, and changes
files only through `files` and `appending`. Those two and `locations` need only the standard
library, because the serving package imports them.
"""
