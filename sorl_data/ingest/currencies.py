"""The signs and codes of currencies, and the rule that a workspace holds one."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import combinations

from sorl_data.ingest.results import RefusedError

# Each way to write a currency, and the currencies that it may mean.
_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL",
    "¥": "JPY CNY",
    "￥": "JPY CNY",
    "KR": "SEK NOK DKK ISK",
    "KR.": "DKK ISK",
} | dict(
    pair.split("=")
    for pair in "€=EUR £=GBP ₹=INR ₩=KRW ₽=RUB ₺=TRY ₪=ILS ฿=THB ₫=VND ₱=PHP ₴=UAH ₦=NGN US$=USD "  # noqa: SIM905
    "CA$=CAD C$=CAD AU$=AUD A$=AUD NZ$=NZD S$=SGD HK$=HKD NT$=TWD MX$=MXN R$=BRL ZŁ=PLN KČ=CZK "
    "FT=HUF FR.=CHF 円=JPY 元=CNY RMB=CNY".split()
)
_CODES = f"{' '.join(_SIGNS.values())} AED EGP IDR KES MYR PEN PKR RON SAR ZAR".split()
MARK = "(?i:{})".format(
    "|".join(map(re.escape, sorted({*_SIGNS, *_CODES}, key=lambda mark: (-len(mark), mark))))
)
"""A pattern for a currency beside an amount."""


@cache
def mark_in_format(number_format: str) -> str:
    """The currency that a spreadsheet's number format shows, such as #,##0 [$€-407]."""
    shown = re.sub(r"\[\$([^]-]*)[^]]*\]|\[[^]]*\]|_.", r"\1", number_format)
    found = re.search(rf"(?<![A-Za-z]){MARK}(?![A-Za-z])", shown)
    return found[0] if found else ""


def one_currency(marks: Iterable[str], stored: Iterable[str] = ()) -> str | None:
    """The most exact of a delivery's marks. Refuses it unless they can all be one currency."""
    own = sorted({mark.upper() for mark in marks}, key=lambda mark: (len(_meanings(mark)), mark))
    for first, second in combinations(own, 2):
        if not _meanings(first) & _meanings(second):
            raise RefusedError(
                f"It mixes the currencies {first} and {second}. {_advice(first, second)}"
            )
    for held in stored if own else ():
        if not _meanings(held) & _meanings(own[0]):
            raise RefusedError(
                f"Its currency is {own[0]}, and the workspace holds {held}. {_advice(own[0], held)}"
            )
    return own[0] if own else None


def _meanings(mark: str) -> set[str]:
    return set(_SIGNS.get(mark, mark).split(" ")) if mark in _SIGNS else {mark}


def _advice(foreign: str, home: str) -> str:
    rate = f"if(currency = '{foreign}', RATE, 1)"
    amount = "AMOUNT::DOUBLE"
    if foreign in _SIGNS:
        rate = f"if(contains(AMOUNT, '{foreign}'), RATE, 1)"
        amount = "regexp_replace(AMOUNT, '[^0-9.]', '', 'g')::DOUBLE"
    return (
        "A workspace holds one currency, so convert in a mapping file. Under [columns], write "
        f"currency = {{ sql = \"'{home}'\" }}, and for each column of money AMOUNT = "
        f'{{ sql = "{amount} * {rate}" }}, with your columns\' names, their unit and your RATE.'
        " That SQL expects a decimal point."
    )
