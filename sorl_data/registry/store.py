"""Changes the registry of policies, and keeps the serving folder in step with each change."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from importlib.metadata import version
from typing import Any

from sorl_data.errors import RetryableError, SorlError
from sorl_data.records.notices import notify
from sorl_data.registry.catalog import Catalog, day_of
from sorl_data.registry.history import CHANGES, Event, Standing, announcement, append_event, now
from sorl_data.registry.publishing import publish, still_serves
from sorl_data.registry.restoring import with_profiles_of
from sorl_data.serving.model import WEIGHTS, Model
from sorl_data.storage.files import STAGING_PREFIX, delete, discard, discard_staged
from sorl_data.storage.locks import Lock
from sorl_data.storage.reserve import spare_room

logger = logging.getLogger(__name__)

INCUMBENT = "incumbent"


class Registry(Catalog):
    """A workspace's policies, and the changes that decide which of them serve.

    The changes ask for no evidence: `sorl_data.rollout.promote` is the promotion that does. Each
    returns the event that it recorded, and raises `SorlError` if the policy is damaged or the
    serving folder cannot be updated.

    Args:
        workspace: The workspace that holds the registry.
    """

    def register(self, model: Model, algorithm: str, day: date, about: Mapping[str, Any]) -> str:
        """Stores a version, unless the very same one is there, and returns its id."""
        manifest, files = model.to_artifact()
        content = json.dumps([manifest, about["parent"]], sort_keys=True).encode() + files[WEIGHTS]
        policy_id = f"{algorithm}-{day:%Y%m%d}-{hashlib.sha256(content).hexdigest()[:8]}"
        header = {
            "policy_id": policy_id,
            "algorithm": algorithm,
            "day": day,
            "created_at": now(),
            "package_version": version("sorl-data"),
        }
        with self._workspace.lock(Lock.REGISTRY):
            for leftover in self._workspace.policies.glob(f"{STAGING_PREFIX}*"):
                discard(leftover)
            is_new = not self.folder(policy_id).exists()
            try:
                if is_new:
                    self._store(policy_id, {**header, **about, **manifest}, files)
                if policy_id not in self.statuses():
                    self._record("registered", policy_id, f"trained on the days to {day}", "night")
            except (SorlError, OSError):
                # A rollback goes on without this version, so nothing would ever register it.
                if is_new and policy_id not in self.statuses():
                    discard(self.folder(policy_id))
                raise
        return policy_id

    def reject(self, policy_id: str, reason: str) -> None:
        """Marks a candidate as rejected. A policy with any other status stays as it is."""
        with self._workspace.lock(Lock.REGISTRY):
            if self.statuses()[policy_id] == "candidate":
                self._record("rejected", policy_id, reason)

    def hold_back(self, policy_id: str, reason: str) -> None:
        """Records why a first policy does not replace the incumbent. It stays a candidate."""
        with self._workspace.lock(Lock.REGISTRY):
            last = self.history()[-1]
            if (last["policy_id"], last["reason"]) != (policy_id, reason):
                self._record("held_back", policy_id, reason)

    def promote(self, policy_id: str, reason: str, by: str = "gate") -> Event | None:
        """Makes a policy the champion, ending any canary. None if it is the champion already."""
        with self._workspace.lock(Lock.REGISTRY):
            previous = self.champion()
            if previous == policy_id:
                return None
            self._require_intact(policy_id)
            return self._go_live("promoted", policy_id, reason, by, previous=previous)

    def start_canary(
        self, policy_id: str, share: float, after_day: date, reason: str, by: str = "gate"
    ) -> Event:
        """Gives a policy a share of the campaigns, in place of any canary that is running."""
        if not 0 < share < 1:
            raise SorlError(f"A canary's share lies between 0 and 1, such as 0.2, not {share:g}.")
        with self._workspace.lock(Lock.REGISTRY):
            if self.champion() == policy_id:
                raise SorlError(f"{policy_id} can be a canary only beside another champion.")
            self._require_intact(policy_id)
            terms = {"share": share, "after_day": after_day.isoformat()}
            return self._go_live("canary_started", policy_id, reason, by, **terms)

    def start_shadow(self, policy_id: str, reason: str, by: str = "gate") -> Event:
        """Has a policy's decisions recorded while the incumbent bids, in place of any shadow."""
        with self._workspace.lock(Lock.REGISTRY):
            if bidding := self.champion() or self.live()[1]:
                raise SorlError(
                    f"A shadow runs only while your own bidder bids alone, and {bidding} is live."
                )
            self._require_intact(policy_id)
            return self._go_live("shadow_started", policy_id, reason, by)

    def refresh(self, policy_id: str, reason: str) -> Event:
        """Replaces the champion by a version with the same networks. A canary runs on."""
        with self._workspace.lock(Lock.REGISTRY):
            self._require_intact(policy_id)
            return self._go_live("refreshed", policy_id, reason, "night", previous=self.champion())

    def rollback(self, reason: str, by: str = "hand", to: str | None = None) -> Event:
        """Stops the canary or the shadow or, with neither, goes back to the last different policy.

        That policy is given the champion's profiles, which are newer than its own. If the last
        rollback was cut short before the serving folder had it, that one is finished.

        Args:
            reason: Why, for the history.
            by: Who, for the history.
            to: A former champion, to restore just as it was, or `incumbent`. Every later champion
                and any canary is withdrawn.

        Returns:
            The event that was recorded.

        Raises:
            SorlError: There is nothing to go back to, it is damaged, or publishing failed.
        """
        with self._workspace.lock(Lock.REGISTRY):
            standing, champion = self.standing(), self.champion()
            restored = self._rollback_target(to) if to else champion
            if restored == champion and (unfinished := self._unfinished_rollback()):
                logger.warning("the last rollback had not reached the serving folder. It has now.")
                return self._announce(unfinished)
            if restored == champion and standing.canary:
                stopped = standing.canary.policy_id
                return self._go_live("canary_stopped", stopped, reason, by, champion=champion)
            if standing.shadow:
                return self._go_live("shadow_stopped", standing.shadow, reason, by)
            if champion is None:
                raise SorlError("No policy is live, so there is nothing to roll back.")
            if to is None:
                return self._go_back(champion, self._previous_champion(standing), reason, by)
            if restored == champion:
                publish(self._workspace)  # Whoever asks for it means the bidders to have it.
                raise SorlError(f"{champion} is the champion already.")
            if restored:
                self._require_intact(restored)
            return self._go_live("rolled_back", champion, reason, by, champion=restored)

    def withdraw(self, reason: str, to: str | None, day: date) -> Event:
        """Ends the harm that the audit of `day` found: the canary's if `to` is the champion."""
        with self._workspace.lock(Lock.REGISTRY):
            champion, canary, _ = self.live()
            audited = day.isoformat()
            if canary and to == champion:
                fields = {"champion": champion, "audited": audited}
                return self._go_live("canary_stopped", canary, reason, "review", **fields)
            assert champion
            return self._go_back(champion, to, reason, "review", audited=audited)

    def remove(self, policy_id: str, reason: str) -> None:
        """Deletes the files of a policy that never served, or of a refresh. Its history stays."""
        with self._workspace.lock(Lock.REGISTRY):
            if policy_id in (standing := self.standing()).served - standing.spent_refreshes:
                raise SorlError(f"{policy_id} has served, so logs point at it and it is kept.")
            self._record("removed", policy_id, reason, "gc")
            delete(self.folder(policy_id))

    def _go_back(
        self, champion: str, earlier: str | None, reason: str, by: str, **fields: Any
    ) -> Event:
        """To the networks of `earlier` with the champion's profiles, or to the incumbent."""
        restored = earlier
        if earlier:
            self._require_intact(earlier)
            # Neither a damaged champion nor a full disk may keep a rollback from happening.
            with suppress(SorlError, OSError):
                if made := with_profiles_of(self.policy(earlier), self.policy(champion)):
                    model, about = made
                    about |= {"networks_from": self.standing().networks_of(earlier)}
                    restored = self.register(model, about.pop("algorithm"), day_of(champion), about)
        if restored != earlier:
            fields["networks_of"] = earlier
        return self._go_live("rolled_back", champion, reason, by, champion=restored, **fields)

    def _require_intact(self, policy_id: str) -> None:
        try:
            self.policy(policy_id)
        except RetryableError:
            raise
        except SorlError as error:
            raise SorlError(
                f"{policy_id} cannot serve, so nothing has changed. {error} Restore it, or choose "
                "another with `sorl policies promote`."
            ) from None

    def _rollback_target(self, reference: str) -> str | None:
        if reference == INCUMBENT:
            return None
        if (policy_id := self.resolve(reference)) not in self.standing().champions:
            raise SorlError(f"{policy_id} is no earlier champion. See `sorl policies promote`.")
        return policy_id

    def _previous_champion(self, standing: Standing) -> str | None:
        if standing.way_back:
            return standing.way_back
        # Without tags, nothing says that a bidder is there to take the campaigns back.
        if not self._workspace.settings.incumbent.tags:
            raise SorlError(
                f"No other policy was champion before {standing.champion}, so there is none to go "
                "back to. "
                "`sorl policies rollback --to incumbent` hands the campaigns to your own bidder, "
                "and `sorl policies promote` can choose another policy."
            )
        return None

    def _unfinished_rollback(self) -> Event | None:
        """Running a killed rollback again must finish it, and not go a second step back."""
        changes = [event for event in self.history() if event["event"] in CHANGES]
        withdrew = changes and changes[-1]["event"] in ("rolled_back", "canary_stopped")
        return (
            changes[-1]
            if withdrew and still_serves(self._workspace, changes[-1]["policy_id"])
            else None
        )

    def _go_live(self, kind: str, policy_id: str, reason: str, by: str, **fields: Any) -> Event:
        with spare_room(self._workspace):
            return self._announce(self._record(kind, policy_id, reason, by, **fields))

    def _announce(self, event: Event) -> Event:
        """Takes a recorded change to the serving folder and the webhook."""
        message = announcement(event)
        try:
            publish(self._workspace)
        except (SorlError, OSError) as error:
            message += (
                f". But the serving folder was NOT updated: {error} "
                "Mend that, then run `sorl policies publish`."
            )
            raise SorlError(message) from None
        finally:
            fields = {k: v for k, v in event.items() if k not in ("at", "event", "reason")}
            notify(self._workspace, event["event"], message, **fields)
        return event

    def _record(
        self, kind: str, policy_id: str, reason: str, by: str = "gate", **fields: Any
    ) -> Event:
        self._workspace.require_format(3)
        event = {"event": kind, "policy_id": policy_id, "by": by, "reason": reason}
        discard_staged(self._workspace.registry)
        recorded = append_event(self._workspace.registry_history, event | fields)
        self._workspace.commit()  # Before any bidder or webhook hears of it.
        return recorded
