"""CPU time of `Bidder.bid`, beside a bidder's own bookkeeping: python benchmarks/bidder.py

The peer is what a user would otherwise write: a lock, `Policy.bids` for the one auction, and a
dictionary of open bids. Both shade by tables of random numbers, of the sizes that a night makes.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import threading
import time
from datetime import UTC, datetime, timedelta

import numpy as np
from bids import random_policy

from sorl_data.serving import Bidder

AUCTIONS, ROUNDS, CAMPAIGN = 10_000, 9, "007"
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
CONTEXT = {"x_exchange": "exchange-2", "x_device": "phone"}


def by_hand(policy):
    decision, lock, open_bids = policy.decide(CAMPAIGN, NOON.date(), 1e9), threading.Lock(), {}

    def bid(campaign_id, auction_id, value, now, auction_type, floor, context):
        with lock:
            amount = policy.bids(decision, value, auction_type, floor, context)
            open_bids[campaign_id, auction_id] = now, value, amount
            return amount

    return bid


def with_bidder(policy):
    bidder = Bidder(policy, max_remembered=AUCTIONS // 2)
    bidder.set_terms(CAMPAIGN, 1e9)
    bidder.won(CAMPAIGN, "first", bidder.bid(CAMPAIGN, "first", 0.02, NOON))
    return bidder.bid


def main():
    policy, values = random_policy(), np.random.default_rng(0).lognormal(-4, 1, AUCTIONS).tolist()
    auctions = [
        (CAMPAIGN, str(number), value, NOON + timedelta(minutes=14 * number / AUCTIONS))
        for number, value in enumerate(values)
    ]
    contenders = {"Bidder.bid": with_bidder, "Policy.bids and a dictionary": by_hand}
    least = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, make in contenders.items():
            bid, started = make(policy), time.thread_time()
            bids = [bid(*auction, "first_price", 0.01, CONTEXT) for auction in auctions]
            least[name] = min(least[name], time.thread_time() - started)
            assert min(bids) > 0, "A bidder that has stopped does less work."
    for name, seconds in least.items():
        print(f"{name:30}{seconds / AUCTIONS * 1e6:7.1f} µs{seconds / least['Bidder.bid']:7.1f}×")


if __name__ == "__main__":
    main()
