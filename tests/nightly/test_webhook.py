import pytest

from sorl_data.records import notices
from sorl_data.records.notices import notify
from tests.nightly.webhook import listening


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(notices, "_PAUSES_SECONDS", (0, 0, 0))
    monkeypatch.setattr(notices, "_down_until", {})


def test_an_event_is_sent_again_under_one_id_until_it_is_taken(workspace, monkeypatch):
    with listening(first=[503, None, 429]) as (url, heard):
        monkeypatch.setenv("SORL_WEBHOOK_URL", url)
        assert notify(workspace, "failed", "first")
        assert notify(workspace, "failed", "second")
    assert heard[:4] == [heard[0]] * 4
    assert heard[4]["event_id"] != heard[0]["event_id"]


def test_a_refusal_is_final(workspace, monkeypatch):
    with listening(first=[404]) as (url, heard):
        monkeypatch.setenv("SORL_WEBHOOK_URL", url)
        assert not notify(workspace, "failed", "first")
    assert len(heard) == 1


def test_a_webhook_that_stays_down_is_waited_for_once_until_it_is_back(workspace, monkeypatch):
    with listening(first=[500] * 5 + [200, 500]) as (url, heard):
        monkeypatch.setenv("SORL_WEBHOOK_URL", url)
        assert [notify(workspace, "failed", name) for name in "abcd"] == [False, False, True, True]
    assert "".join(event["message"] for event in heard) == "aaaabcdd"
