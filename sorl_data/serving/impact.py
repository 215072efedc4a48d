"""What one more ad is worth to one customer, given the ads that they have seen."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sorl_data.core.arrays import Flags, Floats
from sorl_data.core.impact_parameters import Parameters
from sorl_data.core.impact_planner import plan, state_after
from sorl_data.serving.artifact import read_artifact, unpack_arrays
from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.storage.locations import local_path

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
        self.context_columns: tuple[str, ...] = tuple(manifest["context_columns"])
        self.horizon = parameters.horizon

    def decide(
        self,
        context: Mapping[str, float | None] | Sequence[float | None] = (),
        history: Sequence[bool] = (),
        multiplier: float | None = None,
        explore_id: str | None = None,
    ) -> ImpactBid:
        """For round `len(history) + 1`; `history` says of each earlier round if an ad was shown.

        `multiplier` is the money worth paying for a conversion: a campaign policy's multiplier,
        or by default the model's conversion value. With `explore_id`, such as the customer's id,
        the plan follows a posterior draw seeded by it (Thompson sampling).
        """
        one: Any = [context]
        if isinstance(context, Mapping):
            one = {name: [value] for name, value in context.items()}
        ids = None if explore_id is None else [explore_id]
        bids = self.decide_batch(one, [history], multiplier, ids)
        return ImpactBid(float(bids.value[0]), float(bids.bid[0]), self.model_id)

    def decide_batch(
        self,
        contexts: Mapping[str, ArrayLike] | ArrayLike,
        histories: Histories,
        multiplier: float | None = None,
        explore_ids: Sequence[str] | None = None,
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
        value = np.empty(len(histories))
        for rows, shown in self._by_round(histories):
            noise = None if explore_ids is None else self._noise([explore_ids[row] for row in rows])
            planned = plan(
                self._parameters.outlook(table[rows], noise),
                max_bid,
                max(multiplier, _SMALLEST_MULTIPLIER),
                from_round=shown.shape[1],
            )
            value[rows] = np.maximum(planned.values[0][np.arange(len(rows)), state_after(shown)], 0)
        return ImpactBids(value, np.minimum(multiplier * value, max_bid), self.model_id)

    def _context_table(self, contexts: Mapping[str, ArrayLike] | ArrayLike, count: int) -> Floats:
        columns = self.context_columns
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
            return np.empty((count, len(columns)))
        if table.shape != (count, len(columns)):
            raise RequestError(
                f"Expected {count} context(s) of {len(columns)} number(s) "
                f"({', '.join(columns)}), not the shape {table.shape}."
            )
        return table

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


def read_parameters(folder: Path) -> tuple[Parameters, dict[str, Any]]:
    manifest, files = read_artifact(folder)
    if manifest.get("kind") != KIND:
        raise ArtifactError(f"{folder} holds no impact model. `sorl impact export` writes one.")
    return Parameters.from_arrays(unpack_arrays(files[WEIGHTS])), manifest


def load_impact(folder: str | Path) -> ImpactModel:
    """Opens an exported impact model, checking its format version and every file's checksum."""
    return ImpactModel(*read_parameters(local_path(folder, "The model's folder")))
