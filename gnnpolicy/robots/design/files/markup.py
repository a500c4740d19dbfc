"""Change numbers in XML files, and leave every other byte as it is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import ArrayLike

from gnnpolicy.robots.io.xml_scan import Element, encoding_of, scan

_ATTRIBUTE = re.compile(r"""\s*([^\s=<>]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_DIGITS = 6
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_BLANK = re.compile(r"(?:\s|<!--.*?-->)*", re.DOTALL)


@dataclass(frozen=True, eq=False)
class File:
    """An XML file with its own line ends, from whose `text` the same bytes come back."""

    path: Path
    text: str
    encoding: str
    root: Element

    @classmethod
    def of(cls, path: Path, content: bytes) -> "File":
        encoding = encoding_of(content)
        text = content.decode(encoding, "surrogateescape")
        return cls(path, text, encoding, scan(text))


@dataclass
class Revision:
    """Changes to the elements of some files."""

    files: Mapping[Element, File]
    """That of each element."""
    _attributes: dict[Element, dict[str, str | None]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _added: dict[Element, list[str]] = field(default_factory=lambda: defaultdict(list))
    _duplicates: list[tuple[Element, Mapping[str, str]]] = field(default_factory=list)
    _spans: dict[File, list[tuple[int, int, str]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def set(self, element: Element, name: str, value: str | None) -> None:
        """Give an attribute a value, or with None remove it."""
        self._attributes[element][name] = value

    def numbers(
        self, element: Element, name: str, new: ArrayLike, old: ArrayLike, noise: float = 1e-9
    ) -> None:
        """Write the numbers of an attribute, unless they differ from the `old` by `noise` only."""
        now, was = np.atleast_1d(new), np.atleast_1d(old)
        same = np.abs(now - was) <= noise
        if same.all():
            return
        written = self._attributes.get(element, {}).get(name) or element[name]
        if len(written.split()) != len(now):
            written = spelt(was)
        words = iter(zip(now, same, strict=True))

        def word(match: re.Match[str]) -> str:
            value, unchanged = next(words)
            return match[0] if unchanged else spelt(value * (abs(value) > noise))

        self.set(element, name, re.sub(r"\S+", word, written))

    def scale(self, element: Element, name: str, old: ArrayLike, factors: ArrayLike) -> None:
        """Multiply the numbers of an attribute. Zeros at its end need not be written."""
        was = np.atleast_1d(old)
        now = was * np.where(np.isclose(factors, 1, rtol=1e-9, atol=0), 1, factors)
        count = max(len(np.trim_zeros(was, "b")), len(element[name].split()))
        self.numbers(element, name, now[:count], was[:count], 0)

    def scale_text(self, element: Element, factor: float) -> None:
        """Multiply the number between an element's tags, if that is what stands there."""
        if factor == 1 or not NUMBER.fullmatch(element.text.strip()):
            return
        file = self.files[element]
        blank = _BLANK.match(file.text, element.end)
        if blank and (number := NUMBER.match(file.text, blank.end())):
            self._spans[file].append((*number.span(), spelt(float(number[0]) * factor)))

    def add(self, parent: Element, name: str, attributes: Mapping[str, str]) -> None:
        """Add a first child to an element."""
        self._added[parent].append(tag(name, attributes))

    def add_group(self, parent: Element, name: str, children: Iterable[str]) -> None:
        """Add a first child that has children of its own, each as `tag` returns it."""
        indent = _indent(self.files[parent], parent.children[0]) if parent.children else ""
        inside = "".join(f"{indent}{'  ' * bool(indent)}{child}" for child in children)
        self._added[parent].append(f"<{name}>{inside}{indent}</{name}>")

    def duplicate(self, element: Element, attributes: Mapping[str, str]) -> None:
        """Put a copy of an element before it, with its changes and some other attributes."""
        self._duplicates.append((element, attributes))

    def remove(self, element: Element) -> None:
        """Take out an element that has an end tag, and nothing else of its kind inside."""
        file = self.files[element]
        end = re.compile(rf"</{element.tag}\s*>").search(file.text, element.end)
        assert end
        self._spans[file].append((element.start, end.end(), ""))

    def contents(self, files: Iterable[File]) -> dict[Path, bytes]:
        """Return the files as they now are."""
        spans = {file: list(self._spans[file]) for file in files}
        for element, others in self._duplicates:
            file = self.files[element]
            changed = {**element.attributes, **self._attributes.get(element, {}), **others}
            attributes = {name: value for name, value in changed.items() if value is not None}
            copy = tag(element.tag, attributes) + _indent(file, element)
            spans[file].append((element.start, element.start, copy))
        for element in {*self._attributes, *self._added}:
            file = self.files[element]
            spans[file].append((element.start, element.end, self._start_tag(file, element)))
        return {file.path: _spliced(file, changes) for file, changes in spans.items()}

    def _start_tag(self, file: File, element: Element) -> str:
        values = dict(self._attributes.get(element, {}))

        def attribute(match: re.Match[str]) -> str:
            if match[1].lower() not in values:
                return match[0]
            if (value := values.pop(match[1].lower())) is None:
                return ""
            return match[0][: match.start(3) - match.start()] + _escaped(value) + match[2]

        text = _ATTRIBUTE.sub(attribute, file.text[element.start : element.end])
        head = text.removesuffix(">").removesuffix("/").rstrip()
        more = "".join(f' {k}="{_escaped(v)}"' for k, v in values.items() if v is not None)
        text = head + more + text[len(head) :]
        if not (added := self._added.get(element)):
            return text
        if element.closed:
            return f"{head}{more}>{''.join(added)}</{element.tag}>"
        indent = _indent(file, element.children[0]) if element.children else ""
        return text + "".join(indent + child for child in added)


def floats(element: Element | None, name: str, default: ArrayLike) -> np.ndarray:
    """Return the numbers of an attribute."""
    words = element[name].split() if element else []
    return np.array(words or default, dtype=float)


def spelt(numbers: ArrayLike) -> str:
    """Return numbers as a file has them."""
    return " ".join(f"{number + 0.0:.{_DIGITS}g}" for number in np.atleast_1d(numbers))


def tag(name: str, attributes: Mapping[str, str]) -> str:
    """Return an element without children."""
    written = "".join(f' {key}="{_escaped(value)}"' for key, value in attributes.items())
    return f"<{name}{written}/>"


def _escaped(value: str) -> str:
    return escape(value, {'"': "&quot;", "'": "&apos;"})


def _indent(file: File, element: Element) -> str:
    """Return the line end and the spaces before an element, if it begins a line."""
    match = re.search(
        r"(\r\n|\r|\n)[ \t]*\Z", file.text[max(element.start - 200, 0) : element.start]
    )
    return match[0] if match else ""


def _spliced(file: File, spans: list[tuple[int, int, str]]) -> bytes:
    pieces, done = [], 0
    for start, end, new in sorted(spans):
        if start >= done:  # else it is inside something that is removed
            pieces += [file.text[done:start], new]
            done = end
    return ("".join(pieces) + file.text[done:]).encode(file.encoding, "surrogateescape")
