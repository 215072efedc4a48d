"""Writes a quantity for people to read, whatever its unit."""

import math


def amount(number: float | None) -> str:
    """Three significant digits or more, and no exponent: 12,345 or 12.3 or 0.00123."""
    if number is None:
        return "–"
    decimals = 2 - math.floor(math.log10(abs(number))) if number else 0
    return f"{number:,.{max(decimals, 0)}f}"
