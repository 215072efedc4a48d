from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import MANUAL, ROOT, Page

OTHERS = [Page(path) for path in (ROOT / "CHANGELOG.md", *sorted(ROOT.glob("data/*/README.md")))]


def leads_somewhere(page, link):
    parts = urlsplit(link)
    target = page.path.parent / unquote(parts.path) if parts.path else page.path
    if not target.exists():
        return False
    return not parts.fragment or unquote(parts.fragment) in Page(target).anchors()


@pytest.mark.parametrize("page", MANUAL + OTHERS, ids=str)
def test_internal_links_and_anchors_resolve(page):
    internal = [link for link in page.links() if not urlsplit(link).scheme]
    assert [link for link in internal if not leads_somewhere(page, link)] == []
