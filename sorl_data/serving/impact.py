"""What one more ad is worth to one customer, given the ads that they have seen."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sorl_data.bidding.impact_parameters import VALUE, Parameters
from sorl_data.bidding.impact_planner import plan, shaded_bid, state_after
from sorl_data.serving.artifact import read_artifact, unpack_arrays
from sorl_data.serving.auctions import is_first_price
from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.storage.locations import Url, locate
from sorl_data.support.arrays import Flags, Floats

KIND = "impact"
WEIGHTS = "impact.npz"
_CUSTOMERS_AT_ONCE = 2048
_SMALLEST_MULTIPLIER = 1e-100

Histories = Sequence[Sequence[bool]] | Flags


class ImpactBid(NamedTuple):
    value: float
    """The conversions that winning adds, now and later; 0 where the ad would do harm."""
    bid: float
    model_id: str


class ImpactBids(NamedTuple):
    value: Floats
    bid: Floats
    model_id: str


class ImpactModel:
    """An immutable delayed-impact model. It keeps no state."""

    def __init__(self, parameters: Parameters, manifest: dict[str, Any]) -> None:
        self._parameters = parameters
        self.manifest = manifest
        self.model_id: str = manifest["model_id"]
        self._columns: tuple[str, ...] = tuple(manifest["context_columns"])
        self.context_columns = tuple(name for name in self._columns if name != VALUE)
        self.horizon = parameters.horizon

    def decide(
        self,
        context: Mapping[str, float | None] | Sequence[float | None] = (),
        history: Sequence[bool] = (),
        multiplier: float | None = None,
        explore_id: str | None = None,
        auction_type: str | None = None,
    ) -> ImpactBid:
        """The value of one more ad to one customer, and the bid for it.

        Args:
            context: This round's `context_columns`, by name or in order; None is unknown. For a
                model that learned from impressions, a mapping may also give the auction's `value`.
            history: For each earlier round, whether an ad was shown.
            multiplier: The money worth paying for a conversion: a campaign policy's multiplier,
                or by default the model's conversion value.
            explore_id: With one, such as the customer's id, the plan follows a posterior draw
                seeded by it (Thompson sampling).
            auction_type: "first_price" or "second_price". Default: the commoner in the logs.

        Returns:
            The `value` in conversions, and the `bid`: multiplier × value at second price, shaded
            at first price, and never over the model's `max_bid`.

        Raises:
            RequestError: An argument is malformed, or the context lacks a column.
        """
        one: Any = [context]
        if isinstance(context, Mapping):
            one = {name: [value] for name, value in context.items()}
        ids = None if explore_id is None else [explore_id]
        bids = self.decide_batch(one, [history], multiplier, ids, auction_type)
        return ImpactBid(float(bids.value[0]), float(bids.bid[0]), self.model_id)

    def decide_batch(
        self,
        contexts: Mapping[str, ArrayLike] | ArrayLike,
        histories: Histories,
        multiplier: float | None = None,
        explore_ids: Sequence[str] | None = None,
        auction_type: ArrayLike | None = None,
    ) -> ImpactBids:
        """`decide` for many. Contexts are columns by name, or rows in `context_columns` order."""
        if multiplier is None:
            multiplier = self.manifest["conversion_value"]
        if not 0 <= multiplier < math.inf:
            raise RequestError(f"multiplier must be finite and not negative, not {multiplier}.")
        if explore_ids is not None and len(explore_ids) != len(histories):
            raise RequestError("There must be one explore id for each history.")
        table = self._context_table(contexts, len(histories))
        max_bid = self.manifest["max_bid"]
        first_price = self._first_price(auction_type, len(histories))
        value, bid = np.empty((2, len(histories)))
        for rows, shown in self._by_round(histories):
            noise = None if explore_ids is None else self._noise([explore_ids[row] for row in rows])
            outlook, now = self._parameters.outlook(table[rows], noise), shown.shape[1]
            planned = plan(outlook, max_bid, max(multiplier, _SMALLEST_MULTIPLIER), from_round=now)
            value[rows] = np.maximum(planned.values[0][np.arange(len(rows)), state_after(shown)], 0)
            bid[rows] = worth = multiplier * value[rows]
            if first_price[rows].any():
                prices = outlook.log_price_mean[:, now, None], outlook.log_price_sd[:, now, None]
                shaded = shaded_bid(worth[:, None], *prices)[:, 0]
                bid[rows] = np.where(first_price[rows], shaded, worth)
        return ImpactBids(value, np.minimum(bid, max_bid), self.model_id)

    def _first_price(self, auction_type: ArrayLike | None, count: int) -> Flags:
        if auction_type is None:
            return np.full(count, self._parameters.first_price_share > 0.5)
        flags = is_first_price(auction_type)
        if flags.shape not in ((), (count,)):
            raise RequestError("Give one auction_type for each history, or a single one for all.")
        return np.broadcast_to(flags, count)

    def _context_table(self, contexts: Mapping[str, ArrayLike] | ArrayLike, count: int) -> Floats:
        """A row for each customer. The `value` column comes last, and is unknown unless given."""
        has_value = isinstance(contexts, Mapping) and VALUE in contexts
        columns = self._columns if has_value else self.context_columns
        try:
            if isinstance(contexts, Mapping):
                table = np.array([contexts[name] for name in columns], dtype=np.float64).T
            else:
                table = np.array(contexts, dtype=np.float64)
        except KeyError as error:
            raise RequestError(
                f"The context lacks {error}. Its names are {', '.join(columns)}, spelt so; "
                "None stands for an unknown value."
            ) from None
        except (TypeError, ValueError):
            raise RequestError("A context must hold numbers, or None where unknown.") from None
        if table.size == 0 == count * len(columns):
            table = np.empty((count, len(columns)))
        if table.shape != (count, len(columns)):
            raise RequestError(
                f"Expected {count} context(s) of {len(columns)} number(s) "
                f"({', '.join(columns)}), not the shape {table.shape}."
            )
        return np.hstack([table, np.full((count, len(self._columns) - len(columns)), np.nan)])

    def _by_round(self, histories: Histories) -> list[tuple[list[int], Flags]]:
        """Batches of rows that are in the same round, and the ads that those have seen."""
        rows_by_length: dict[int, list[int]] = {}
        try:
            for row, history in enumerate(histories):
                rows_by_length.setdefault(len(history), []).append(row)
        except TypeError:
            raise RequestError("A history must be a list with an entry for each round.") from None
        batches = []
        for length, all_rows in rows_by_length.items():
            for start in range(0, len(all_rows), _CUSTOMERS_AT_ONCE):
                rows = all_rows[start : start + _CUSTOMERS_AT_ONCE]
                shown = np.array([histories[row] for row in rows])
                if shown.ndim != 2 or not ((shown == 0) | (shown == 1)).all():
                    raise RequestError("A history holds True or False for each earlier round.")
                # Past the horizon every round is planned as the last, and older ads are forgotten.
                batches.append((rows, shown[:, max(length - self.horizon + 1, 0) :].astype(bool)))
        return batches

    def _noise(self, explore_ids: Sequence[str]) -> Floats:
        seeds = (hashlib.sha256(f"{self.model_id}/{id_}".encode()).digest() for id_ in explore_ids)
        rngs = (np.random.default_rng(int.from_bytes(seed[:16])) for seed in seeds)
        return np.array([rng.standard_normal(len(self._parameters.root)) for rng in rngs])


def read_parameters(folder: Path | Url) -> tuple[Parameters, dict[str, Any]]:
    manifest, files = read_artifact(folder)
    if manifest.get("kind") != KIND:
        raise ArtifactError(f"{folder} holds no impact model. `sorl impact export` writes one.")
    return Parameters.from_arrays(unpack_arrays(files[WEIGHTS])), manifest


def load_impact(folder: str | Path | Url) -> ImpactModel:
    """Opens the impact model that `sorl impact export` wrote to `folder`.

    Raises:
        ArtifactError: It holds none, or a damaged one, or one from a later release.
    """
    return ImpactModel(*read_parameters(locate(folder, "The model's folder")))
