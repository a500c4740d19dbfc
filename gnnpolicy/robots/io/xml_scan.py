"""A first look at a robot file's text, for what MuJoCo would drop, misread or choke on.

MuJoCo still does the parsing. The lenient HTML tokeniser is used because real URDFs hold vendor
blocks that a strict XML parser rejects.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits

DECLARATION = re.compile(r"<\?xml\s[^>]*\?>")
_ENCODING = re.compile(rb"""<\?xml\s[^>]*encoding=["']([\w-]+)""")
_UNDECODED = "\N{REPLACEMENT CHARACTER}"


@dataclass(eq=False)
class Element:
    """An XML element, with the place of its start tag in the text."""

    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    line: int = 0
    start: int = 0
    end: int = 0
    closed: bool = False
    """Whether it is written as `<tag/>`."""
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    def __getitem__(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def find(self, *path: str) -> list["Element"]:
        """Return the elements at a path of tags below this one."""
        found = [self]
        for tag in path:
            found = [child for parent in found for child in parent.children if child.tag == tag]
        return found

    def walk(self) -> Iterator["Element"]:
        """Yield this element and all inside it, in the order of the text."""
        pending = [self]
        while pending:
            element = pending.pop()
            yield element
            pending += reversed(element.children)


class Edit(NamedTuple):
    """New text for a span of the old."""

    start: int
    end: int
    text: str


def retagged(element: Element, attributes: dict[str, str]) -> Edit:
    """Return the edit that gives an element these attributes in place of its own."""
    written = "".join(f" {key}={quoteattr(value)}" for key, value in attributes.items())
    ending = "/>" if element.closed else ">"
    return Edit(element.start, element.end, f"<{element.tag}{written}{ending}")


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Line numbers stay, since MuJoCo's errors quote them."""
    pieces = []
    position = 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement, "\n" * text.count("\n", start, end)]
        position = end
    return "".join(pieces) + text[position:]


def encoding_of(content: bytes) -> str:
    """Return UTF-8, unless a file is not that and declares another encoding."""
    garbled = _UNDECODED in content.decode(errors="replace")
    if garbled and (declared := _ENCODING.search(content)):
        with suppress(LookupError):  # `scan` refuses any name that stays garbled
            b"<".decode(declared[1].decode(), "replace")
            return declared[1].decode()
    return "utf-8"


def decode(content: bytes) -> str:
    """Return a file's text. It is UTF-8, or else in the encoding that it declares."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Error("It is saved as UTF-16. Save it as UTF-8.")
    text = content.removeprefix(codecs.BOM_UTF8).decode(encoding_of(content), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """Return a file's text, without the XML declaration, which people put after a licence."""
    limits.check(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    return text_of(path.read_bytes())


def text_of(content: bytes) -> str:
    """Return what `read_text` makes of a file's content."""
    text = decode(content)
    return edited(text, [Edit(*match.span(), "") for match in DECLARATION.finditer(text)])


def scan(text: str) -> Element:
    """Return the root element, whose tag is empty if there is none."""
    builder = _TreeBuilder(text)
    with suppress(AssertionError):  # the tokeniser's word for garbage, which MuJoCo will report
        builder.feed(text)
    return next(iter(builder.open_elements[0].children), Element(""))


class _TreeBuilder(HTMLParser):
    """Builds the elements, and stops as soon as there are too many."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.open_elements = [Element("")]
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._joint_count = 0
        self._part_count = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        line, column = self.getpos()
        start = self._line_starts[line - 1] + column
        written = self.get_starttag_text() or ""
        element = Element(
            tag=tag,
            attributes={key: value or "" for key, value in attrs},
            line=line,
            start=start,
            end=start + len(written),
            closed=written.endswith("/>"),
        )
        if _UNDECODED in element["name"] and tag not in ("robot", "material"):
            raise Error(f"Line {line} has a name that is not UTF-8. Save the file as UTF-8.")
        parent = self.open_elements[-1]
        parent.children.append(element)
        self.open_elements.append(element)
        self._count(element, parent)

    def _count(self, element: Element, parent: Element) -> None:
        """Add an element to the running counts, and refuse the file if one passes its limit."""
        is_joint = element.tag in ("joint", "freejoint") and parent.tag in ("body", "robot")
        if is_joint and element["type"] != "fixed":
            self._joint_count += 1
        if element.tag in ("body", "geom", "site", "link"):
            self._part_count += 1
        limits.check(len(self.open_elements) - 1, limits.MAX_DEPTH, "levels of nesting")
        limits.check(self._joint_count, limits.MAX_JOINTS, "joints or more")
        limits.check(self._part_count, limits.MAX_PARTS, "parts or more")

    # HTML ends these elsewhere than XML does, and differently in each version of Python.
    def parse_comment(self, i: int, report: int = 1) -> int:
        return self._end_of("<!--", "-->", i)

    def parse_pi(self, i: int) -> int:
        return self._end_of("<?", "?>", i)

    def parse_html_declaration(self, i: int) -> int:
        if self.rawdata.startswith("<![CDATA[", i):
            return self._end_of("<![CDATA[", "]]>", i)
        return self._end_of("<!", ">", i)

    def set_cdata_mode(self, elem: str, **_options: bool) -> None:
        """Read on as usual. To XML, `<script>` and `<title>` are elements like any other."""

    def _end_of(self, opening: str, closing: str, start: int) -> int:
        """Return the place after the markup that begins at `start`, or -1 if it has no end."""
        end = self.rawdata.find(closing, start + len(opening))
        return end + len(closing) if end >= 0 else -1

    def handle_endtag(self, tag: str) -> None:
        # Close the innermost element of this name, and any left open inside it.
        if any(element.tag == tag for element in reversed(self.open_elements)):
            while self.open_elements.pop().tag != tag:
                pass

    def handle_data(self, data: str) -> None:
        if not self.open_elements[-1].children:
            self.open_elements[-1].text += data
