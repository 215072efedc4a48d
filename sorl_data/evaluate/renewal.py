"""Finds the campaigns whose profile the champion lacks or has outlived, and replaces only those.

A gain that sits in one campaign among many is lost in the gate's mean, however large. Without
this, a new or rescaled campaign could be served badly for as long as the champion lasts.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from sorl_data.core.profiles import Profiles
from sorl_data.evaluate.gate import Check, Evidence, judge
from sorl_data.serving.model import Model
from sorl_data.settings.gate import GateSettings

# One day must show a gain far beyond a thin campaign's noise; several days need less.
_GAIN_ON_ONE_DAY, _GAIN_ON_SEVERAL = 0.2, 0.03
_SAFEGUARDS = ("ratio", "early_spend", "unspent")


def judge_renewal(
    renewed: pl.DataFrame, champion: pl.DataFrame, settings: GateSettings
) -> tuple[list[str], Evidence] | None:
    """The campaigns that a current profile clearly helps and never hurts, with the evidence."""
    gain = pl.col("gain")
    helped = (
        renewed.select("campaign_id", gain=renewed["share"] - champion["share"])
        .filter(gain != 0)
        .group_by("campaign_id")
        .agg(least=gain.min(), days=pl.len())
        .filter(
            pl.col("least") >= pl.when(days=1).then(_GAIN_ON_ONE_DAY).otherwise(_GAIN_ON_SEVERAL)
        )
        .sort("campaign_id")
    )
    if helped.is_empty():
        return None
    campaigns = helped["campaign_id"].to_list()
    theirs = pl.col("campaign_id").is_in(campaigns)
    evidence = judge(renewed.filter(theirs), champion.filter(theirs), settings)
    least = float(helped["least"].to_numpy().min())
    names = ", ".join(campaigns[:3]) + (" and more" if len(campaigns) > 3 else "")
    finding = f"a current profile gains {evidence.gain.mean:+.1%} of the optimum for {names}"
    checks = [check for check in evidence.checks if check.name in _SAFEGUARDS]
    renewal = Check("renewal", True, least, _GAIN_ON_SEVERAL, finding)
    return campaigns, replace(evidence, checks=[renewal, *checks])


def with_renewed(model: Model, campaigns: list[str], profiles: Profiles) -> Model:
    """`model` with these profiles, a row for each of `campaigns`, in place of its own."""
    rows = {name: row for row, name in enumerate(model.campaigns)}
    rows |= {name: len(model.campaigns) + 1 + row for row, name in enumerate(campaigns)}
    names = sorted(rows)
    merged = model.profiles.join(profiles).take(np.array([rows[name] for name in names]))
    return replace(model, campaigns=tuple(names), profiles=merged.with_cold_start())
