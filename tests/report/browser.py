import os
import re
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)


def seen_in_browser(page, folder, script):
    """Opens the page 400 pixels wide, and returns what `script` makes of its document, `page`."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    probe = folder / "probe.html"
    probe.write_text(
        f"""<script>function look(page) {{ {script} }}</script>
        <iframe width="400" src="{page.as_uri()}"
            onload="document.title = look(this.contentDocument)"></iframe>"""
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *_FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}"]
    seen = subprocess.run(
        [*command, probe.as_uri()], capture_output=True, text=True, check=True, timeout=120
    )
    return re.search("<title>(.*)</title>", seen.stdout)[1]
