"""A second S3 server, which has threads of its own and checks signatures and permissions.

`SORL_TEST_S3=seaweedfs` puts it in the place of moto's for the other tests too.
"""

import pytest

from sorl_data.errors import SorlError
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from sorl_data.storage.locks import Lock
from tests import buckets

pytestmark = pytest.mark.skipif(not buckets.HAS_SEAWEEDFS, reason="`weed` is not on the PATH")


@pytest.fixture(scope="module")
def s3_endpoint():
    with buckets.s3_server("seaweedfs") as endpoint:
        yield endpoint


def test_one_of_many_writers_creates_an_object_and_one_swaps_it(bucket):
    url, contents = locate(f"{bucket}/a", "A test"), [b"%d" % n for n in range(8)]
    assert sum(objects.in_parallel(lambda own: objects.create(url, own), contents)) == 1
    found = objects.stat(url)
    assert sum(objects.in_parallel(lambda own: objects.swap(url, own * 2, found), contents)) == 1


def test_a_commit_with_a_file_of_several_parts_reaches_another_machine(new_machine):
    writer, content = new_machine(), bytes(range(256)) * 50_000
    with writer.lock(Lock.REGISTRY):
        writer.registry.mkdir()
        (writer.registry / "large").write_bytes(content)
        assert not new_machine().is_free(Lock.REGISTRY)
    assert (new_machine().registry / "large").read_bytes() == content


def test_what_a_key_may_not_do_is_refused_for_good(bucket, monkeypatch):
    url = locate(f"{bucket}/a", "A test")
    objects.write(url, b"1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", buckets.READER_KEY_ID)
    for change in (lambda: objects.write(url, b"2"), lambda: objects.delete(url)):
        with pytest.raises(SorlError, match="AccessDenied") as raised:
            change()
        assert raised.type is SorlError
    assert objects.read(url) == b"1"
