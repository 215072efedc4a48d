"""Logs of simulated customers, bid for at random, whose true carry-over is known."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from sorl_data.errors import SorlError
from sorl_data.impact.journeys import Journeys, Rows
from sorl_data.research.impact.environments import Environment, draw_prices, play, reference
from sorl_data.storage.files import write_atomically


def simulate_journeys(
    environment: Environment,
    customers: int,
    rng: np.random.Generator,
    *,
    median_bid: float = 2.5,
    censored: bool = True,
    hidden_sd: float = 0.0,
) -> Journeys:
    """`hidden_sd` is the log spread of a factor on a customer's rates that no column shows."""
    contexts = environment.contexts(customers, rng)
    truth = environment.outlook(contexts)
    horizon = environment.horizon
    bids = median_bid * rng.lognormal(0, 0.5, (horizon, customers, 1))
    rounds = play(list(bids), draw_prices(truth, rng))
    hidden = rng.lognormal(-(hidden_sd**2) / 2, hidden_sd, (customers, 1))
    rows = Rows(
        np.repeat(np.arange(customers), horizon),
        np.tile(np.arange(horizon), customers),
        rounds.effect.ravel(),
        rounds.lag.ravel(),
        rounds.bid.ravel(),
        np.where(rounds.won | (not censored), rounds.price, np.nan).ravel(),
        rng.poisson(rounds.rates(truth) * hidden).ravel().astype(np.float64),
    )
    columns = tuple(f"x_{index + 1:02}" for index in range(environment.context_size))
    return Journeys(columns, contexts, np.arange(customers), rows, horizon)


def as_table(journeys: Journeys, first_customer: int = 0) -> pa.Table:
    """In the columns of the `journeys` table."""
    rows = journeys.rows
    names = pa.array([f"u{first_customer + index}" for index in range(journeys.customers)])
    return pa.table(
        {
            "customer_id": names.take(journeys.customer[rows.context]),
            "round": rows.round + 1,
            "bid": rows.bid,
            "won": rows.won,
            "market_price": pa.array(rows.price, mask=np.isnan(rows.price)),
            "conversions": rows.conversions,
        }
        | {name: journeys.contexts[rows.context, at] for at, name in enumerate(journeys.columns)}
    )


def write_journeys(path: Path, name: str, customers: int, seed: int = 0) -> Environment:
    """Writes a reference environment's log as CSV or Parquet, and returns that environment."""
    writers = {".csv": pyarrow.csv.write_csv, ".parquet": pyarrow.parquet.write_table}
    if path.suffix not in writers:
        raise SorlError(f"{path} should end in .csv or .parquet.")
    if path.exists():
        raise SorlError(f"{path} exists. Simulated journeys will not replace it.")
    environment = reference(name, seed)
    table = as_table(simulate_journeys(environment, customers, np.random.default_rng(seed)))
    sink = pa.BufferOutputStream()
    writers[path.suffix](table, sink)
    write_atomically(path, sink.getvalue().to_pybytes())
    return environment
