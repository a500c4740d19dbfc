"""Change numbers in XML files, and leave every other byte as it is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import ArrayLike

from gnnpolicy.robots.io.xml_scan import Edit, Element, encoding_of, scan

_ATTRIBUTE = re.compile(
    r"""\s*(?P<name>[^\s=<>]+)\s*=\s*(?P<quote>["'])(?P<value>.*?)(?P=quote)""", re.DOTALL
)
_DIGITS = 6
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_BLANK = re.compile(r"(?:\s|<!--.*?-->)*", re.DOTALL)
_LONGEST_INDENT = 200  # characters that are searched for the line end before an element
POSITION_NOISE = 1e-7
"""In m. A smaller change is rounding, and is not written."""
RELATIVE_NOISE = 1e-6
"""The same, as a share of the largest number that is written with it."""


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
    _new_attributes: dict[Element, dict[str, str | None]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _new_children: dict[Element, list[str]] = field(default_factory=lambda: defaultdict(list))
    _duplicates: list[tuple[Element, Mapping[str, str]]] = field(default_factory=list)
    _edits: dict[File, list[Edit]] = field(default_factory=lambda: defaultdict(list))

    def set(self, element: Element, name: str, value: str | None) -> None:
        """Give an attribute a value, or with None remove it."""
        self._new_attributes[element][name] = value

    def numbers(
        self, element: Element, name: str, new: ArrayLike, old: ArrayLike, noise: float = 1e-9
    ) -> None:
        """Write the numbers of an attribute, unless they differ from the `old` by `noise` only.

        A number that stays keeps its spelling, and the spaces between the numbers stay too.
        """
        new_numbers = np.atleast_1d(new)
        old_numbers = np.atleast_1d(old)
        unchanged = np.abs(new_numbers - old_numbers) <= noise
        if unchanged.all():
            return
        written = self._new_attributes.get(element, {}).get(name) or element[name]
        if len(written.split()) != len(new_numbers):  # they came from a default
            written = spelt(old_numbers)
        remaining = iter(zip(new_numbers, unchanged, strict=True))

        def rewritten(word: re.Match[str]) -> str:
            number, is_unchanged = next(remaining)
            if is_unchanged:
                return word[0]
            return spelt(number if abs(number) > noise else 0)

        self.set(element, name, re.sub(r"\S+", rewritten, written))

    def scale(self, element: Element, name: str, old: ArrayLike, factors: ArrayLike) -> None:
        """Multiply the numbers of an attribute. Zeros at its end need not be written."""
        old_numbers = np.atleast_1d(old)
        new_numbers = old_numbers * np.where(np.isclose(factors, 1, rtol=1e-9, atol=0), 1, factors)
        count = max(len(np.trim_zeros(old_numbers, "b")), len(element[name].split()))
        self.numbers(element, name, new_numbers[:count], old_numbers[:count], noise=0)

    def scale_text(self, element: Element, factor: float) -> None:
        """Multiply the number between an element's tags, if that is what stands there."""
        if factor == 1 or not NUMBER.fullmatch(element.text.strip()):
            return
        file = self.files[element]
        blank = _BLANK.match(file.text, element.end)
        if blank and (number := NUMBER.match(file.text, blank.end())):
            self._edits[file].append(Edit(*number.span(), spelt(float(number[0]) * factor)))

    def add(self, parent: Element, name: str, attributes: Mapping[str, str]) -> None:
        """Add a first child to an element."""
        self._new_children[parent].append(tag(name, attributes))

    def add_group(self, parent: Element, name: str, children: Iterable[str]) -> None:
        """Add a first child that has children of its own, each as `tag` returns it."""
        indent = _indent(self.files[parent], parent.children[0]) if parent.children else ""
        child_indent = f"{indent}  " if indent else ""
        inside = "".join(child_indent + child for child in children)
        self._new_children[parent].append(f"<{name}>{inside}{indent}</{name}>")

    def duplicate(self, element: Element, attributes: Mapping[str, str]) -> None:
        """Put a copy of an element before it, with its changes and some other attributes."""
        self._duplicates.append((element, attributes))

    def remove(self, element: Element) -> None:
        """Take out an element that has an end tag, and nothing else of its kind inside."""
        file = self.files[element]
        end = re.compile(rf"</{element.tag}\s*>").search(file.text, element.end)
        assert end
        self._edits[file].append(Edit(element.start, end.end(), ""))

    def contents(self, files: Iterable[File]) -> dict[Path, bytes]:
        """Return the files as they now are."""
        edits = {file: list(self._edits[file]) for file in files}
        for element, overrides in self._duplicates:
            file = self.files[element]
            changed = {**element.attributes, **self._new_attributes.get(element, {}), **overrides}
            attributes = {name: value for name, value in changed.items() if value is not None}
            copy = tag(element.tag, attributes) + _indent(file, element)
            edits[file].append(Edit(element.start, element.start, copy))
        for element in {*self._new_attributes, *self._new_children}:
            file = self.files[element]
            edits[file].append(Edit(element.start, element.end, self._start_tag(file, element)))
        return {file.path: _spliced(file, file_edits) for file, file_edits in edits.items()}

    def _start_tag(self, file: File, element: Element) -> str:
        """Return an element's start tag with its new attributes, and then its new children."""
        unwritten = dict(self._new_attributes.get(element, {}))

        def rewritten(attribute: re.Match[str]) -> str:
            name = attribute["name"].lower()
            if name not in unwritten:
                return attribute[0]
            value = unwritten.pop(name)
            if value is None:
                return ""
            up_to_value = attribute[0][: attribute.start("value") - attribute.start()]
            return up_to_value + _escaped(value) + attribute["quote"]

        text = _ATTRIBUTE.sub(rewritten, file.text[element.start : element.end])
        head = text.removesuffix(">").removesuffix("/").rstrip()
        ending = text[len(head) :]
        head += _written({name: value for name, value in unwritten.items() if value is not None})
        children = self._new_children.get(element, [])
        if children and element.closed:
            return f"{head}>{''.join(children)}</{element.tag}>"
        indent = _indent(file, element.children[0]) if element.children else ""
        return head + ending + "".join(indent + child for child in children)


def floats(element: Element | None, name: str, default: ArrayLike) -> np.ndarray:
    """Return the numbers of an attribute."""
    words = element[name].split() if element else []
    return np.array(words or default, dtype=float)


def spelt(numbers: ArrayLike) -> str:
    """Return numbers as a file has them. Adding 0.0 turns -0 into 0."""
    return " ".join(f"{number + 0.0:.{_DIGITS}g}" for number in np.atleast_1d(numbers))


def tag(name: str, attributes: Mapping[str, str]) -> str:
    """Return an element without children."""
    return f"<{name}{_written(attributes)}/>"


def _written(attributes: Mapping[str, str]) -> str:
    return "".join(f' {name}="{_escaped(value)}"' for name, value in attributes.items())


def _escaped(value: str) -> str:
    return escape(value, {'"': "&quot;", "'": "&apos;"})


def _indent(file: File, element: Element) -> str:
    """Return the line end and the spaces before an element, if it begins a line."""
    text_before = file.text[max(element.start - _LONGEST_INDENT, 0) : element.start]
    match = re.search(r"(\r\n|\r|\n)[ \t]*\Z", text_before)
    return match[0] if match else ""


def _spliced(file: File, edits: list[Edit]) -> bytes:
    """Return a file's bytes with the edits made."""
    pieces = []
    position = 0
    for start, end, replacement in sorted(edits):
        if start >= position:  # else it is inside something that is removed
            pieces += [file.text[position:start], replacement]
            position = end
    return ("".join(pieces) + file.text[position:]).encode(file.encoding, "surrogateescape")
