"""Rows into the tables: staged as files, merged with the stored rows by key, and committed."""
