import subprocess
import sys

import pytest

from sorl_data.errors import SorlError
from sorl_data.settings import Settings, read_settings
from sorl_data.settings.migration import RETIRED_KEYS


def read(tmp_path, text):
    (tmp_path / "sorl.toml").write_text(text)
    return read_settings(tmp_path / "sorl.toml")


def test_a_renamed_key_keeps_its_value(tmp_path):
    settings = read(tmp_path, "[gate]\nleast_gain = 0.01\n[serving]\nlargest_batch = 7")
    assert (settings.gate.min_gain, settings.serving.max_batch) == (0.01, 7)


def test_every_new_name_is_a_setting_and_no_retired_one_is():
    for table, retired in RETIRED_KEYS.items():
        keys = Settings().model_dump()[table].keys()
        assert {fate for fate in retired.values() if isinstance(fate, str)} <= keys
        assert keys.isdisjoint(retired)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gate]\nleast_gain = 0.1\nmin_gain = 0.2", "gate.least_gain is an earlier name of"),
        ("[serving]\nmost_bid = 2", "serving.most_bid: unknown setting"),
        ("gate = 3", "gate: Input should be"),
    ],
)
def test_what_no_release_wrote_is_refused(tmp_path, text, message):
    with pytest.raises(SorlError, match=message):
        read(tmp_path, text)


def test_a_removed_key_is_named_once_unless_it_holds_the_fixed_value(tmp_path):
    assert read(tmp_path, "[learn]\nsampled_actions = 10\n[exploration]\ncells = 8") == Settings()
    program = "from sorl_data.workspace import Workspace as W; W.open('.'); W.open('.')"
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    (warning,) = ran.stderr.splitlines()
    assert "exploration.cells no longer does anything: its value is always 32" in warning
