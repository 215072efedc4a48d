"""A whole bidder: auctions and notices in, bids and decision records out."""

import atexit
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self

from sorl_data.bidding.caps import Caps
from sorl_data.bidding.terms import NONE, Terms
from sorl_data.serving import requests
from sorl_data.serving.books import Books, KeptBooks
from sorl_data.serving.clock import Clock
from sorl_data.serving.decisions import Decision
from sorl_data.serving.errors import RequestError
from sorl_data.serving.flight import Flight, remaining, with_own_terms
from sorl_data.serving.following import FolderSource, Follower
from sorl_data.serving.ledger import GivenTerms, Ledger
from sorl_data.serving.policy import Policy
from sorl_data.serving.recorder import Recorder
from sorl_data.serving.repeating import repeating
from sorl_data.serving.routing import Rollout
from sorl_data.storage.locations import Url, locate

_REMEMBERED_SECONDS = 6 * 3600
# What has been heard of a bid. A win may follow a loss, but nothing follows a win.
_OPEN, _LOST, _PRICED, _WON = range(4)

# The time, what has been heard, the day, step and minute, the value and the amount. The garbage
# collector passes over plain tuples, and would stall the bids over a million objects.
_Bid = tuple[float, int, date, int, int, float, float]
_UNMATCHED = (_WON, date.min, 0, 0, 0.0, 0.0)


class Bidder:
    """Bids for the campaigns whose terms it has been given. Any thread may call any method.

    Args:
        source: A serving folder or an export, as a path or a URL, which is followed through
            promotions and rollbacks. Or a loaded `Policy` or `Rollout`.
        records: The folder or URL for decision records, such as a workspace's `inbox/decisions`.
            The spend so far is kept there too, and a later bidder starts from it.
        replicas: How many bidders share each campaign's auctions evenly. Each spends its part of
            the budget, and must get the notices of its own bids.
        max_remembered: How many bids are kept for their notices, for up to six hours.
        poll_seconds: How often to look for a change in the folder.

    Raises:
        ArtifactError: The folder's champion is missing, damaged or of a later format.
        SorlError: The records cannot be written there.
    """

    def __init__(
        self,
        source: str | Path | Url | Policy | Rollout,
        records: str | Path | Url | None = None,
        *,
        replicas: int = 1,
        max_remembered: int = 1_000_000,
        poll_seconds: float = 1.0,
    ) -> None:
        for name, count in {"replicas": replicas, "max_remembered": max_remembered}.items():
            if not (isinstance(count, int) and count > 0):
                raise RequestError(f"{name} must be a whole number from 1, not {count!r}.")
        if not requests.is_between(poll_seconds, 0.01, 86_400):
            raise RequestError(f"poll_seconds must be from 0.01 to a day, not {poll_seconds!r}.")
        self._replicas, self._max_remembered = replicas, max_remembered
        self._ledgers: dict[str, Ledger] = {}
        self._bids: OrderedDict[tuple[str, Hashable], _Bid] = OrderedDict()
        self._lock, self._refreshing = threading.Lock(), threading.Lock()
        self._clock, self._latest, self._is_closed = Clock(), 0.0, False

        self._follower = None
        if isinstance(source, Policy | Rollout):
            self._use(source if isinstance(source, Rollout) else Rollout(source))
        else:
            self._follower = Follower(FolderSource(locate(source, "The serving folder")), Caps())
            self._use(self._follower.rollout)
        folder = None if records is None else locate(records, "The records' folder")
        self._recorder = Recorder(folder) if folder else None
        self._kept = KeptBooks(folder) if folder else None

        self._background = ExitStack()
        if self._recorder and self._kept:
            self._background.enter_context(self._recorder.running())
            self._background.enter_context(self._kept.running(self._books))
            atexit.register(self.close)
        if self._follower:
            self._background.enter_context(repeating(self.refresh, poll_seconds))

    def set_terms(
        self,
        campaign_id: str,
        budget: float | Flight,
        *,
        cpa_target: float | None = None,
        roas_target: float | None = None,
        max_bid: float | None = None,
        max_multiplier: float | None = None,
        max_change: float | None = None,
        conversion_value: float | None = None,
        hours: str | None = None,
        timezone: str | None = None,
        explore: bool = True,
        spent: float | None = None,
        day: date | None = None,
    ) -> None:
        """Replaces all of a campaign's terms, from its next auction on. See `Policy.decide`.

        Args:
            campaign_id: The campaign.
            budget: Each day's, or a `Flight`. The bidder adds up the flight's spend, and a later
                `spent_before_today` can only raise that count.
            cpa_target, roas_target, max_bid, max_multiplier, max_change, explore: As in `decide`.
            conversion_value, hours, timezone: Likewise. The budget resets at that zone's midnight.
            spent: What the campaign has spent on `day` by your own books, over all replicas.
            day: The campaign's day that `spent` is of, or the time at which you read it.

        Raises:
            RequestError: A number is negative or not finite, the flight ends before it starts, or
                `spent` has no `day`.
        """
        requests.check_campaign(campaign_id)
        given = Terms(budget, cpa_target, roas_target, max_bid, conversion_value, hours, timezone)
        given = with_own_terms(given)
        checked = requests.terms(campaign_id, given, Terms(0.0))
        if isinstance(budget, Flight):
            remaining(budget, campaign_id, checked.timezone or "UTC")
        requests.caps(campaign_id, max_multiplier, max_change)
        if spent is not None:
            spent = requests.amount("spent", spent, campaign_id)
        when: date | float | None = day
        if isinstance(day, datetime):
            when = self._clock.seconds(day)
        elif day is not None:
            requests.epoch_day(day)
        elif spent is not None:
            raise RequestError(
                f"Campaign {campaign_id!r}: `spent` needs its `day`, or the time at which it was "
                "read, such as day=datetime.now(UTC)."
            )
        others = {"explore": explore, "max_multiplier": max_multiplier, "max_change": max_change}
        terms = GivenTerms(budget, {name: getattr(given, name) for name in NONE} | others)
        with self._lock:
            if campaign_id not in self._ledgers:
                self._ledgers[campaign_id] = Ledger(campaign_id, terms, self._replicas)
            self._ledgers[campaign_id].set_terms(terms, spent, when)

    def remove(self, campaign_id: str) -> None:
        """Forgets a campaign that has ended. To pause one, give it a budget of 0."""
        with self._lock:
            self._ledgers.pop(campaign_id, None)

    def bid(
        self,
        campaign_id: str,
        auction_id: Hashable,
        value: float,
        now: datetime | float | None = None,
        auction_type: str = "first_price",
        floor: float | None = None,
        context: Mapping[str, object] | None = None,
    ) -> float | None:
        """What to bid in one auction.

        Args:
            campaign_id: The campaign.
            auction_id: What the auction's notices will be given under.
            value, auction_type, floor, context: One auction's, as in `Policy.bids`.
            now: A datetime, or seconds since 1970. Without a zone it is the workspace's local
                time. Default: this machine's time.

        Returns:
            The bid, or 0 for none. None if the campaign has no terms, or is the incumbent's.

        Raises:
            RequestError: An argument makes no sense, or the bidder is closed.
        """
        value = requests.amount("value", value, campaign_id)
        floor = 0.0 if floor != floor else requests.amount("floor", floor, campaign_id, 0.0)
        if auction_type not in ("first_price", "second_price"):
            raise RequestError(
                f"auction_type must be first_price or second_price, not {auction_type!r}."
            )
        if not (context is None or isinstance(context, dict | Mapping)):
            raise RequestError("context must map column names, such as x_exchange, to entries.")
        key = _key(campaign_id, auction_id)
        with self._lock:
            ledger = self._ledger_at(campaign_id, now)
            if not (ledger and ledger.bids and ledger.step):
                return None
            if not ledger.is_open(self._latest):
                return 0.0
            wanted = ledger.bids.bid(value, auction_type == "first_price", floor, context)
            if not (placed := ledger.place(value, wanted, floor)):
                return 0.0
            (amount, minute), step = placed, ledger.step
            self._remember(key, (self._latest, _OPEN, step.day, step.number, minute, value, amount))
            return amount

    def decision(self, campaign_id: str, now: datetime | float | None = None) -> Decision | None:
        """The decision that `bid` goes by, or None as there. Tag impressions with its id."""
        requests.check_campaign(campaign_id)
        with self._lock:
            ledger = self._ledger_at(campaign_id, now)
            return ledger.decision if ledger else None

    def won(
        self, campaign_id: str, auction_id: Hashable, cost: float, market_price: float | None = None
    ) -> None:
        """Takes a win notice, at any time and as often as it comes.

        The cost of a bid that is not remembered, such as one from before a restart, still counts
        toward today's spend.
        """
        cost = requests.amount("cost", cost, campaign_id)
        self._notice(campaign_id, auction_id, cost, market_price)

    def lost(
        self, campaign_id: str, auction_id: Hashable, market_price: float | None = None
    ) -> None:
        """Takes a loss notice, where the exchange sends them."""
        self._notice(campaign_id, auction_id, None, market_price)

    @property
    def problem(self) -> str | None:
        """Why records are waiting or the policies are not the latest. Bidding goes on."""
        parts = self._recorder, self._kept, self._follower
        return next((part.problem for part in parts if part and part.problem), None)

    def refresh(self) -> None:
        """Looks at the folder now, as a thread does every `poll_seconds`."""
        if self._follower:
            with self._refreshing:
                self._follower.refresh()
                self._use(self._follower.rollout)

    def close(self) -> None:
        """Writes the last records, and stops the threads."""
        with self._lock:
            self._is_closed, background = True, self._background.pop_all()
        atexit.unregister(self.close)
        background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, rollout: Rollout) -> None:
        clock = Clock.of(rollout.policies[0]) if rollout.policies else self._clock
        with self._lock:
            self._rollout, self._clock = rollout, clock

    def _books(self) -> Iterator[tuple[str, Books | None]]:
        for campaign_id, ledger in self._ledgers.copy().items():
            with self._lock:
                books = ledger.books()
            yield campaign_id, books

    def _ledger_at(self, campaign_id: str, now: datetime | float | None) -> Ledger | None:
        if self._is_closed:
            raise RequestError("This bidder is closed.")
        seconds = time.time() if now is None else self._clock.seconds(now)
        if ledger := self._ledgers.get(campaign_id):
            if not ledger.step and self._kept and (books := self._kept.latest(campaign_id)):
                ledger.inherit(books)
            decided = ledger.update(seconds, self._rollout)
            self._latest = seconds
            if decided and self._recorder:
                self._recorder.add(decided)
        return ledger

    def _remember(self, key: tuple[str, Hashable], bid: _Bid) -> None:
        bids = self._bids
        bids[key] = bid
        bids.move_to_end(key)
        for _ in range(2):  # More than is added, and never so many that one bid waits for it.
            oldest = bids[next(iter(bids))]
            if len(bids) <= self._max_remembered and oldest[0] >= bid[0] - _REMEMBERED_SECONDS:
                break
            bids.popitem(last=False)

    def _notice(
        self, campaign_id: str, auction_id: Hashable, cost: float | None, price: float | None
    ) -> None:
        is_priced = price is not None and price == price
        price = requests.amount("market_price", price, campaign_id) if is_priced else None
        key = _key(campaign_id, auction_id)
        with self._lock:
            if not (ledger := self._ledgers.get(campaign_id)):
                return
            if not (bid := self._bids.get(key)):
                if cost is not None:
                    ledger.charge(cost)
                    self._remember(key, (self._latest, *_UNMATCHED))
                return
            made, heard, day, step, minute, value, amount = bid
            if heard == _OPEN:
                ledger.close(minute, amount)
                heard = _LOST
            if heard == _LOST and price is not None:
                ledger.note_price(day, step, price)
                heard = _PRICED
            if heard != _WON and cost is not None:
                ledger.win(day, step, minute, value, cost)
                heard = _WON
            self._bids[key] = made, heard, day, step, minute, value, amount


def _key(campaign_id: str, auction_id: Any) -> tuple[str, Hashable]:
    requests.check_campaign(campaign_id)
    if auction_id is None or type(auction_id).__hash__ is None:
        raise RequestError(f"auction_id must be text or a number, not {auction_id!r}.")
    return campaign_id, auction_id
