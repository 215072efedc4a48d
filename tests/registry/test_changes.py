import json
import threading
from dataclasses import replace
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.serving.routing import load_rollout
from tests.registry.policies import add_champions, add_policy, damage, weights_of, with_settings

DAY = date(2026, 3, 10)


def test_rollbacks_go_further_back_and_stop_at_the_first(workspace, trained_workspace):
    a, b, c = add_champions(workspace, trained_workspace, "a", "b", "c")
    registry = Registry(workspace)
    earlier = (workspace.registry / "history.jsonl").read_bytes()
    assert [registry.rollback("bad")["champion"] for _ in range(2)] == [b, a]
    assert registry.statuses() == {a: "champion", b: "rolled_back", c: "rolled_back"}
    with pytest.raises(SorlError, match="none to go back to"):
        registry.rollback("bad")
    assert (workspace.registry / "history.jsonl").read_bytes().startswith(earlier)


def test_a_rollback_skips_what_was_rolled_back_before(workspace, trained_workspace):
    a, _ = add_champions(workspace, trained_workspace, "a", "b")
    Registry(workspace).rollback("bad")
    add_champions(workspace, trained_workspace, "c")
    assert Registry(workspace).rollback("bad too")["champion"] == a


def test_a_rollback_stops_the_canary_first_and_serving_follows(workspace, trained_workspace):
    workspace = with_settings(workspace, '[serving]\nfolder = "live"')
    registry = Registry(workspace)

    def served():
        found = load_rollout(workspace.root / "live")
        return found.champion.policy_id, found.canary and found.canary.policy_id, found.canary_share

    a, b = add_champions(workspace, trained_workspace, "a", "b")
    c = add_policy(workspace, trained_workspace, "c")
    registry.start_canary(c, 0.2, DAY, "try it")
    assert served() == registry.live() == (b, c, 0.2)
    registry.rollback("bad")
    assert served() == registry.live() == (b, None, 0)
    registry.rollback("bad")
    assert served() == registry.live() == (a, None, 0)


def test_a_damaged_policy_is_never_made_champion(workspace, trained_workspace):
    a, b = add_champions(workspace, trained_workspace, "a", "b")
    damage(weights_of(workspace, a))
    registry = Registry(workspace)
    for change in (lambda: registry.rollback("bad"), lambda: registry.promote(a, "again")):
        with pytest.raises(SorlError, match="cannot serve"):
            change()
    assert registry.champion() == b


def test_a_damaged_champion_can_be_rolled_back(workspace, trained_workspace):
    a, b = add_champions(workspace, trained_workspace, "a", "b")
    damage(Registry(workspace).folder(b) / "manifest.json")
    assert Registry(workspace).rollback("damaged")["champion"] == a
    listed = [(row["status"], row["algorithm"]) for row in Registry(workspace).rows()]
    assert listed == [("champion", "a"), ("rolled_back", None)]


def test_a_rollback_that_cannot_be_published_says_so(workspace, trained_workspace, sorl):
    a, _ = add_champions(workspace, trained_workspace, "a", "b")
    workspace = with_settings(workspace, '[serving]\nfolder = "live"')
    (workspace.root / "live").write_text("a file in the way")
    assert "NOT updated" in sorl("policies", "rollback", code=1).stderr
    (workspace.root / "live").unlink()
    sorl("policies", "publish")
    assert load_rollout(workspace.root / "live").champion.policy_id == a


def test_the_webhook_hears_each_change_once(workspace, trained_workspace, monkeypatch):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SORL_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        a, b = add_champions(workspace, trained_workspace, "a", "b")
        Registry(workspace).promote(b, "once more")
        Registry(workspace).rollback("CPA {doubled}")
        server.shutdown()
    assert [event["event"] for event in heard] == ["promoted", "promoted", "rolled_back"]
    assert heard[-1]["champion"] == a
    assert "CPA {doubled}" in heard[-1]["message"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"event": "promo', "Line 3 of"),
        ("[]", "Line 3 of"),
        ('{"event": "rolled_back", "policy_id": "a"}', "Line 3 of"),
        ('{"format_version": 4}', "later release"),
    ],
)
def test_a_bad_history_is_refused_by_name(workspace, trained_workspace, line, message):
    add_champions(workspace, trained_workspace, "a")
    with (workspace.registry / "history.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(SorlError, match=message):
        Registry(workspace).champion()


def test_a_rollback_goes_to_the_last_different_policy_with_current_profiles(
    workspace, trained_workspace
):
    registry, model = Registry(workspace), Registry(trained_workspace).policy("latest").model
    other = replace(model, actor=model.actor._replace(bias_3=model.actor.bias_3 + 0.1))
    (a,) = add_champions(workspace, trained_workspace, "a")
    registry.promote(b := add_policy(workspace, trained_workspace, "b", model=other), "it passed")
    newer = model.profiles._replace(usual_spend=2 * model.profiles.usual_spend)
    fresh = replace(other, profiles=newer)
    registry.refresh(
        add_policy(workspace, trained_workspace, "b", date(2026, 3, 12), model=fresh), ""
    )

    event, restored = registry.rollback("bad"), registry.policy("champion")
    assert event["champion"] == restored.policy_id != a
    assert registry.standing().networks_of(restored.policy_id) == a
    assert restored.model.actor.bias_3.tolist() == model.actor.bias_3.tolist()
    assert restored.model.profiles.usual_spend.tolist() == newer.usual_spend.tolist()
    assert registry.statuses()[b] == "rolled_back"
    with pytest.raises(SorlError, match="none to go back to"):
        registry.rollback("still bad")
