"""A night's claim against the truth, where all campaigns share their auctions and all switch.

    python benchmarks/shared_auctions.py FOLDER --seeds 1 2 --outside 0.1 0.5 --nights 10

FOLDER keeps each market's ingested logs, so that a second run starts at the night.
"""

import argparse
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

from sorl_data.market import PRESETS
from sorl_data.research.platform import JudgedNight, study_platform
from sorl_data.simulation import Scenario


def show(judged: JudgedNight, first: JudgedNight) -> None:
    night, served, possible = judged.night, judged.served, judged.equilibrium.gain
    print(f"  {night.day}: {night.verdict}, champion {night.champion}")
    if claim := judged.claim:
        (mean, low, high), truth = claim.claimed, claim.truth
        print(
            f"    test days: {claim.policy_id} claims {mean:+.2%} ({low:+.2%} to {high:+.2%}) for "
            f"a true {truth.gain:+.2%}, off by {100 * (mean - truth.gain):+.2f} points"
        )
    print(
        f"    fresh days: {served.gain:+.2%} of a possible {possible:+.2%}, a share of "
        f"{served.gain / possible:.2f} ({judged.calm.gain / possible:.2f} without exploring); "
        f"worst campaign {served.worst_campaign:+.2%}; revenue {served.revenue:+.2%}; "
        f"{(1 + served.gain) / (1 + first.served.gain) - 1:+.2%} on the first night",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--outside", type=float, nargs="+", default=[0.1, 0.5])
    parser.add_argument("--slots", type=int, default=1)
    parser.add_argument("--first-price", action="store_true")
    parser.add_argument("--targets", type=float, default=0.0, help="share with a CPA target")
    parser.add_argument("--days", type=int, default=28, help="of the even pacers' logs")
    parser.add_argument("--nights", type=int, default=1)
    options = parser.parse_args()
    for outside, seed in product(options.outside, options.seeds):
        config = replace(
            PRESETS["platform"],
            outside_share=outside,
            slots=options.slots,
            first_price_share=float(options.first_price),
            cpa_campaigns=options.targets,
        )
        scenario = Scenario(market=config, seed=seed, warm_days=options.days, fresh_days=7)
        print(f"Seed {seed}, outside share {outside}", flush=True)
        start, first = time.process_time(), None
        for judged in study_platform(scenario, options.folder, options.nights):
            first = first or judged
            show(judged, first)
        print(f"  {time.process_time() - start:.0f} CPU s in this process")


if __name__ == "__main__":
    main()
