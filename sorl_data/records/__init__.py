"""What each night found and decided, as it is stored."""
