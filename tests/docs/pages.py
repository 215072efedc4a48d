"""The manual's pages, and the examples, links and headings in them."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_HEREDOC_OR_LINE = re.compile(r"^[^\n]*<<'(\w+)'\n.*?^\1$|^[^\n]+", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def _inline(self, *kinds):
        return [
            each for token in self._tokens for each in token.children or [] if each.type in kinds
        ]

    def examples(self, *languages):
        """(language, text) of each fenced block in one of the languages, from top to bottom."""
        fences = [token for token in self._tokens if token.type == "fence"]
        return [(fence.info, fence.content) for fence in fences if fence.info in languages]

    def blocks(self, language):
        return [text for _, text in self.examples(language)]

    def spans(self):
        """The code in its sentences and tables."""
        return [span.content for span in self._inline("code_inline")]

    def links(self):
        return [
            each.attrGet("href") or each.attrGet("src")
            for each in self._inline("link_open", "image")
        ]

    def anchors(self):
        """Those that GitHub gives its headings."""
        seen = Counter()
        for index, token in enumerate(self._tokens):
            if token.type == "heading_open":
                title = "".join(part.content for part in self._tokens[index + 1].children)
                anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
                yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
                seen[anchor] += 1


MANUAL = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]


def each_page_with(*languages):
    """Parametrizes a test by the pages that have such a block."""
    pages = [page for page in MANUAL if page.examples(*languages)]
    assert pages, languages
    return pytest.mark.parametrize("page", pages, ids=str)


def statements(script):
    """A shell block's commands, each with its continued lines, its heredoc and its comment."""
    return [found[0] for found in _HEREDOC_OR_LINE.finditer(script.replace("\\\n", " "))]


def words_of(statement):
    return shlex.split(statement.partition("\n")[0], comments=True)
