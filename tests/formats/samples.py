"""The stored samples, which are never made again. Each is `NAME.tar.xz`.

An archive has `workspace/`, or the `objects/` of a workspace in a bucket, beside its exports.
`NAME.json` has what the commit that made it found in it: see `record_sample.py`.
"""

import json
import os
import tarfile
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import httpx

from sorl_data.serving import StepStats
from tests import buckets

HERE = Path(__file__).parent
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in HERE.glob("*.tar.xz"))
# These also have every setting, a serving folder, an unfinished night and tokens from mid-day.
WITH_A_CANARY = [name for name in NAMES if name not in ("format-1", "format-2")]


def recorded(name):
    return json.loads((HERE / f"{name}.json").read_text())


def unpack(name, folder):
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def mornings(folder):
    """For each stored policy, a `request` at noon with its token, and the `multiplier` it got."""
    stored = json.loads((folder / "tokens.json").read_text())
    for request in (morning["request"] for morning in stored):
        request["day"] = date.fromisoformat(request["day"])
        request["last_step"] = StepStats(*request["last_step"])
    return stored


def is_in_bucket(name):
    return name.endswith("-bucket")


def restore(objects, bucket):
    """Puts a sample's objects under a prefix of their own in a test bucket, and returns its URL."""
    prefix = f"{bucket.removeprefix('s3://')}/restored"
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    with httpx.Client(base_url=f"{endpoint}/{prefix}", trust_env=False, timeout=60) as client:
        for path in filter(Path.is_file, sorted(objects.rglob("*"))):
            key = path.relative_to(objects).as_posix()
            client.put(key, content=path.read_bytes()).raise_for_status()
    return f"s3://{prefix}"


@contextmanager
def own_bucket():
    """For the scripts: the URL of an empty bucket on loopback, where every S3 client is sent."""
    with buckets.s3_server() as endpoint:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(buckets.environment(endpoint))
        yield buckets.new_bucket(endpoint)
