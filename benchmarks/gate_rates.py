"""The gate's error rates on synthetic scores: `python benchmarks/gate_rates.py [TRIALS]`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.rollout.synthetic_scores import Noise, nightly_promotions, promotion_rate

CASES = [
    Noise(100, own=0.008, shared=0.0015),
    Noise(100, own=0.008, shared=0.005),
    Noise(100, own=0.008, shared=0.0015, giant=True),
    Noise(100, own=0.008, shared=0.005, giant=True),
    Noise(12, own=0.008, shared=0.0015),
    Noise(12, own=0.008, shared=0.005),
    Noise(100, own=0.008, shared=0.005, days=14),
    Noise(12, own=0.008, shared=0.0015, days=14),
]
GAINS = (0, -0.01, 0.005)
NIGHTS = 30


def main(trials: int = 1000) -> None:
    print("Promoted at a true gain of", *(f"{gain:+.1%}" for gain in GAINS))
    for seed, noise in enumerate(CASES):
        print(noise, *(f"{promotion_rate(noise, gain, trials, seed):.1%}" for gain in GAINS))
    noise, runs = CASES[1], trials // NIGHTS
    for same_candidate in (False, True):
        for gain in GAINS[:2]:
            rate = nightly_promotions(noise, gain, NIGHTS, runs, 0, same_candidate).mean()
            print(f"{NIGHTS} nights, {gain=:+.1%}, {same_candidate=}: {rate:.1%} of nights promote")
    week = nightly_promotions(noise, GAINS[2], 7, trials // 7, same_candidate=True)
    print(f"One candidate that gains 0.5% is promoted within a week: {week.any(axis=1).mean():.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
