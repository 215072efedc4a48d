"""Studies of the methods, each behind a `sorl experiment` command."""
