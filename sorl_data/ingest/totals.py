"""Tells the rows of totals in a report or a sheet of budgets from the rows that they add up."""

import polars as pl

_WORD = (
    r"(?:(?:grand|sub|sous)[ -]?)?(?:totals?|totale|totaal|totalt|sum|suma|summe|gesamt\w*"
    r"|zwischensumme|合計|总计)"
)
_LABEL = rf"(?:{_WORD}(?:\s*[:(].*?| (?:for|of|-) .*?)?|[^,;|\t]+ totals?)"
STARTS_WITH_LABEL = rf'(?i)^[\s,;|"]*{_LABEL}\s*"?(?:[,;|\t]|$)'
_MAY_BE_TOTAL = rf"(?i)^(?:{_LABEL}|(?:{_WORD}|all|overall)(?: (?:all|budget|campaigns?))*):?$"
TOTALS = "it is a row of totals"


def is_total(terms: pl.DataFrame) -> pl.Series:
    """For each row of budgets or customers, whether it is a total.

    A campaign may be called Total too, so the row must add up those above or below it, those of
    its day, or all.
    """
    if "budget" not in terms:  # A list of customers has no one amount.
        return terms["customer_id"].str.contains(r"(?i)^(?:grand )?totals?:?$")
    name, day = pl.col("campaign_id"), "day" if "day" in terms else "start_day"
    rows = terms.with_columns(named=name.str.contains(_MAY_BE_TOTAL))
    if not rows["named"].any():
        return rows["named"]
    is_part, runs = ~pl.col("named"), pl.col("named").cum_sum()
    rows = rows.with_columns(above=runs.shift(fill_value=0), below=runs, whole=0)
    parts, amount = is_part.sum(), pl.col("budget").filter(is_part).sum()
    enough = 2 - name.str.contains(rf"(?i)^{_WORD}:?$")
    adds_up = (
        # Each part may have been rounded to a cent.
        ((amount.over(group) - pl.col("budget")).abs() <= 0.005 * parts.over(group))
        & (parts.over(group) >= enough)
        for group in ("above", "below", day, "whole")
    )
    is_certain = name.str.contains(r"(?i)^(?:(?:grand|sub)[ -]?total$|total:)")
    return rows.select(pl.col("named") & pl.any_horizontal(is_certain, *adds_up)).to_series()
