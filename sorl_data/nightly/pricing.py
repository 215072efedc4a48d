"""The night's price model: fitting and storing it, and what the record says of it."""

import logging
from collections import Counter
from pathlib import Path

from sorl_data.bidding.actor import Actor
from sorl_data.errors import SorlError
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.sample import fit_prices
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.estimate.prices.summary import auction_mix, basis_of, calibration, describe_mix
from sorl_data.nightly.plan import NightPlan
from sorl_data.records.details import PricesRecord
from sorl_data.records.outcomes import PRICES
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.rollout.intervals import paired_gain
from sorl_data.storage.files import delete, new_folder
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Below this share, first prices are mostly ties that were taken for them.
_FIRST_PRICES_TO_SHADE = 0.01


def fit_night_prices(workspace: Workspace, folder: Path) -> Path | None:
    """Fits the price model on all but the plan's test days, unless it is stored.

    Returns its folder, or None if no auction of those days was bid on.
    """
    plan, stored = NightPlan.read(folder), folder / PRICES
    if stored.exists():
        try:
            PriceModel.read(stored)
            return stored
        except SorlError:
            logger.warning("the stored price model is damaged, and is being fitted again.")
            delete(stored)
    catalog, _ = plan.catalog(workspace, plan.split.before_test)
    logger.info(describe_mix(auction_mix(catalog)))
    model = fit_prices(catalog, plan.settings.steps_per_day)
    if model is None:
        return None
    with new_folder(stored) as staged:
        model.save(staged)
    workspace.commit()
    return stored


def prices_record(window: Window, plan: NightPlan, actor: Actor) -> PricesRecord:
    """The auction mix, the model's calibration on the test days, and what shading is worth."""
    model, mix = window.prices, auction_mix(window.catalog)
    bases = Counter(basis_of(model.curves_of(name)) for name in model.campaigns) if model else {}
    may_gain = (mix["first_price"] or 0) >= _FIRST_PRICES_TO_SHADE
    return {
        "mix": mix,
        "finding": describe_mix(mix),
        "segment_columns": list(model.segments.columns) if model else [],
        "basis": dict(bases),
        "calibration": calibration(model, window.on(plan.test), window.steps) if model else [],
        "shaded_campaigns": len(window.shading.campaigns) if window.shading else 0,
        "shading_gain": _shading_gain(window, plan, actor) if may_gain else None,
    }


def _shading_gain(window: Window, plan: NightPlan, actor: Actor) -> dict[str, float] | None:
    """With shading off, what `actor` would gain on the test days if it were on."""
    if plan.settings.bidding.shading or window.prices is None:
        return None
    if (shading := shading_of(window.prices)) is None:
        return None
    plain, shaded = (
        score_policies(each, plan.test, {"": actor}, reference=window)[""]
        for each in (window, window.with_shading(shading))
    )
    return paired_gain(shaded, plain, plan.settings.gate.confidence)._asdict()
