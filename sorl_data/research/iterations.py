"""What each night adds, in the live market."""

from itertools import pairwise

from sorl_data.errors import SorlError
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.simulation.fresh_days import Outcome


def iterations(lab: Lab) -> list[Finding]:
    if "uscb" not in lab.simulation.references:
        raise SorlError("USCB failed on the first night, so there is nothing to compare with.")
    pacer, uscb = (lab.simulation.references[name] for name in ("pacer", "uscb"))
    findings = [
        Finding(TRUE_SHARE, "live", "pacer", pacer.share),
        Finding(TRUE_SHARE, "live", "USCB", uscb.share),
    ]
    for number, night in enumerate(lab.nights, 1):
        case, gain = f"night {number}", night.outcome.share / uscb.share - 1
        findings += [
            Finding(TRUE_SHARE, "live", case, night.outcome.share),
            Finding("Value over USCB's", "", case, gain),
            Finding("Cost of exploring", "", case, night.exploration_cost),
        ]
        # While a first policy is on trial, the pacer is still the champion.
        if (trained := night.candidate_value) is not None:
            findings += [
                Finding(TRUE_SHARE, "candidate", case, trained),
                Finding("Candidate's value over USCB's", "", case, trained / uscb.share - 1),
            ]
        ours, theirs = _metrics(night.outcome), _metrics(uscb)
        findings += [
            Finding("Totals over USCB's", name, case, ours[name] / theirs[name] - 1)
            for name in ours
            if name in theirs
        ]
    shares = pairwise(night.outcome.share for night in lab.nights)
    return findings + [
        Finding("Champion over the one before", "", f"night {number}", after / before - 1)
        for number, (before, after) in enumerate(shares, 2)
    ]


def _metrics(outcome: Outcome) -> dict[str, float]:
    """The paper's four, from the realised totals of all campaigns."""
    if not outcome.conversions:
        return {}
    return {
        "BuyCnt": outcome.conversions,
        "ROI": outcome.revenue / outcome.spend,
        "CPA": outcome.spend / outcome.conversions,
        "ConBdg": outcome.spend,
    }
