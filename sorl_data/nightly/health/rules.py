"""The rule of each check. Each returns whether the day passes, and what it found."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from sorl_data.datasets.gaps import auctions_due, find_gaps, lacks_logs, missing_share
from sorl_data.nightly.health.measures import Rows
from sorl_data.settings.health import HealthSettings

Outcome = tuple[bool, str]

_NOT_COMPARED = True, "there are too few days to compare it with"
# Chance alone would end fewer campaigns than this.
_MIN_CAMPAIGNS_GONE = 3
# The largest share of campaigns that may run under an unknown tag.
_MAX_UNKNOWN_TAGS = 0.2
# Chance alone can take fewer wins from a day. Chosen by hand.
_MIN_WINS_LOST = 30
_SIGNS_OF_LOST_WINS = {
    "unanswered_rate": "more bids than usual have neither a win nor a loss notice",
    "lost_above_price_rate": "more bids than usual beat the market price and did not win",
    "winless_rate": "for a stretch of the day, campaigns bid as usual and won nothing",
}


def volume(pairs: Rows, settings: HealthSettings) -> Outcome:
    """The total and the typical campaign must both fall, so one large campaign may pause."""
    if len(pairs) < 2:
        return _NOT_COMPARED
    total = median(pair["total_volume"] for pair in pairs)
    finding = f"it has {total:.0%} of the usual number of auctions"
    limit = settings.min_volume
    if majority([max(pair["total_volume"], pair["typical_volume"]) < limit for pair in pairs]):
        return False, finding
    if limit and majority([_lost_campaigns(pair) for pair in pairs]):
        usual = median(pair["other_campaigns"] for pair in pairs)
        return False, f"{pairs[0]['campaigns']:,} campaigns have logs, and usually {usual:,.0f} do"
    return True, finding


def missing_steps(steps: Rows, clock: Callable[[int], str], settings: HealthSettings) -> Outcome:
    gaps = find_gaps(steps)
    if not gaps:
        return True, "no stretch of the day lacks logs"
    longest = max(gaps, key=auctions_due)
    when = f"from {clock(longest[0]['step'])} to {clock(longest[-1]['step'] + 1)}"
    others = " and at other times" if len(gaps) > 1 else ""
    share = missing_share(steps)
    return not lacks_logs(steps, settings.max_missing), (
        f"logs are missing {when}{others}, when campaigns had money left and {share:.0%} of a "
        "day's auctions usually come"
    )


def missing_wins(day: dict[str, Any], others: Rows, settings: HealthSettings) -> Outcome:
    """A bid whose win notice is lost reads as a loss, so its spend is lost with it.

    Such bids must be more common than usual, and wins as much rarer, since loss notices and
    prices go missing too.
    """
    limit = settings.max_missing
    if (unlogged := day["unlogged_share"]) > limit:
        return False, f"the logs lack {unlogged:.0%} of the spend that the bidder reported"
    for sign, wording in _SIGNS_OF_LOST_WINS.items():
        usual = [other for other in others if other[sign] is not None and other["win_rate"]]
        if day[sign] is None or len(usual) < 2:
            continue
        lost = median(min(day[sign] - o[sign], o["win_rate"] - day["win_rate"]) for o in usual)
        share = lost / median(other["win_rate"] for other in usual)
        if share > limit and lost * day["auctions"] >= _MIN_WINS_LOST:
            return False, f"about {share:.0%} of the wins seem to be missing: {wording}"
    return True, "no wins seem to be missing"


def early_stop(steps: Rows) -> int | None:
    """The step from which logs are missing, if that is the only gap and lasts to the day's end."""
    gaps = find_gaps(steps)
    return gaps[0][0]["step"] if len(gaps) == 1 and gaps[0][-1] is steps[-1] else None


def drift(pairs: Rows, measures: dict[str, str], max_change: float) -> Outcome:
    """The typical campaign must stay within the factor, and three in four within its square."""
    limit = math.log(max_change)
    outcomes = []
    for measure, name in measures.items():
        quartiles = [pair[measure] for pair in pairs if pair[measure]]
        if len(quartiles) < 2:
            continue
        for index, reach, where in (
            (1, limit, ""),
            (0, 2 * limit, " in a quarter of the campaigns"),
            (2, 2 * limit, " in a quarter of the campaigns"),
        ):
            changes = [quartile[index] for quartile in quartiles]
            broken = any(majority([way * change > reach for change in changes]) for way in (1, -1))
            factor = float(f"{round(math.exp(median(changes)), 12):.3g}")
            outcomes.append((not broken, f"{name} are {factor:,g} times the usual{where}"))
    return min(outcomes, key=lambda outcome: outcome[0], default=_NOT_COMPARED)


def policy_tags(unknown: Rows, on_other_days: list[Rows]) -> Outcome:
    """Takes the rows of unknown tags. They are no fault where most days have them."""
    if not unknown:
        return True, "every policy tag is known"
    share, *others = (sum(tag["share"] for tag in tags) for tags in (unknown, *on_other_days))
    limit = _MAX_UNKNOWN_TAGS
    names = ", ".join(repr(tag["policy_id"][:80]) for tag in unknown[:3])
    return not (share > limit and majority([other <= limit for other in others])), (
        f"{share:.0%} of the campaigns ran under a tag that is new and not in the registry "
        f"({names}); if it is yours, add it to known_policies under [health]"
    )


def fidelity(found: dict[str, Any], settings: HealthSettings) -> Outcome:
    if found["out_of_scale"] > 0.5:
        return False, (
            f"in {found['out_of_scale']:.0%} of the campaigns, wins cost under a tenth of their "
            "market_price or over ten times their bid, so those columns differ in their units"
        )
    error = found["error"]
    passed = error <= settings.max_replay_error
    finding = f"replaying the logged bids misses the logged spend or value by {error:.1%}"
    return passed, finding + ("" if passed else ", so bid, market_price, won and cost disagree")


def majority(votes: Sequence[bool]) -> bool:
    return sum(votes) > len(votes) / 2


def _lost_campaigns(pair: dict[str, Any]) -> bool:
    gone = pair["other_campaigns"] - pair["campaigns"]
    return bool(gone >= max(pair["campaigns"], _MIN_CAMPAIGNS_GONE))
