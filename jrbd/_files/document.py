"""Reads XML as people save it, within limits on size, and remembers the line of each element."""

import codecs
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from jrbd._errors import ModelError, check_count
from jrbd._files.limits import MAX_BYTES, MAX_DEPTH, MAX_ELEMENTS, MAX_MARKS

XACRO = re.compile(r"\$[{(]")
RUN_XACRO = "is unexpanded xacro. Only a file whose name ends in `.xacro` is expanded."

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# Each also matches up to the end of the text, so that many unclosed ones cannot make the search quadratic.
_ASIDES = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)
_START_TAG = re.compile(r"<[\w:][^<>]*>")
_VALUE = re.compile(r"""("[^"]*"|'[^']*')(?=(\w)?)""")
_CRAMPED = re.compile(r"""["'][\w:]+\s*=""")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w{1,100};)")
_ENCODING = re.compile(r"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.:-]+)["']""")


@dataclasses.dataclass(slots=True, eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = dataclasses.field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def walk(self) -> Iterator["Element"]:
        """This element and all within it, in the order of the file."""
        pending: list[Element] = [self]
        while pending:
            element = pending.pop()
            yield element
            pending += reversed(element.children)


def parse_color(text: str, limit: float = 1.0) -> tuple[float, ...] | None:
    """The four numbers, from 0 to `limit`, that an `rgba` attribute holds. None if it holds anything else."""
    try:
        color = tuple(map(float, text.split(maxsplit=4)))
    except ValueError:
        return None
    return color if len(color) == 4 and all(0 <= x <= limit for x in color) else None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """A file's text, in the encoding that its first bytes or its declaration give, else UTF-8."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ModelError(f"The file is larger than the limit of {limit >> 20} MiB.")
    encoding = _encoding(data)
    try:
        # Bytes that do not decode are refused only once comments are gone, since they do no harm there.
        return data.decode(encoding, "surrogateescape")
    except (LookupError, UnicodeError) as error:
        raise ModelError(f"The file cannot be read as {encoding}: {error}.") from None


def _encoding(data: bytes) -> str:
    for encoding in _WIDE_ENCODINGS:
        if data.startswith(tuple(first.encode(encoding) for first in "\ufeff<{ \t\r\n")):
            return encoding
    if not data.startswith(codecs.BOM_UTF8):
        for aside in _ASIDES.finditer(data[: 2**16].decode("latin-1")):
            # A file that declares a wide encoding but does not begin like one was saved again as UTF-8.
            if (declared := _ENCODING.match(aside[0])) and not re.match(r"(?i)utf-?(16|32)|unicode", declared[1]):
                return declared[1]
    return "utf-8"


def cleaned(text: str) -> str:
    """The text without byte-order mark, declaration and comments, with all else on the line where it was.

    Robot software accepts comments and declarations that strict XML does not, so the parser never sees them. It also
    accepts a bare `&` and attributes with no space between them, which are mended.
    """
    if len(text) > MAX_BYTES:
        raise ModelError(f"The text is larger than the limit of {MAX_BYTES >> 20} MiB.")
    check_count("tags, comments and character references", text.count("<") + text.count("&"), MAX_MARKS)
    # Old editors end a file with Ctrl+Z, and fixed buffers pad it with zeros.
    text = text.lstrip("\ufeff").rstrip("\0\x1a \t\r\n").replace("\r\n", "\n").replace("\r", "\n")
    text = _ASIDES.sub(lambda m: "\n" * m[0].count("\n") if m[0].endswith(("-->", "?>")) else m[0], text)
    if bad := re.search("[\ud800-\udfff]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise ModelError(
            f"On line {line} there are bytes that are not valid in the file's encoding. "
            "Save it as UTF-8, or name its encoding in the XML declaration."
        )
    check_count("elements", text.count("<") - text.count("</"), MAX_ELEMENTS)
    check_count("attributes", text.count("="), MAX_MARKS)
    if _CRAMPED.search(text):
        text = _START_TAG.sub(lambda tag: _VALUE.sub(lambda value: value[1] + " " * bool(value[2]), tag[0]), text)
    return _BARE_AMPERSAND.sub("&amp;", text)


def parse(text: str) -> Element:
    """The root element of `cleaned` text. Prefixes of the root's namespace are dropped; others stay in the names."""
    parser, open_elements = expat.ParserCreate(), [Element("", {}, 0)]
    namespace, prefixes = None, set()

    def refuse(cause: str) -> None:
        raise ModelError(f"On line {parser.CurrentLineNumber}, {cause}.")

    def local(name: str) -> str:
        prefix, _, rest = name.rpartition(":")
        return rest if prefix in prefixes else name

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal namespace
        if not prefixes:
            prefix = tag.rpartition(":")[0]
            prefixes.add(prefix)
            namespace = attributes.get(f"xmlns:{prefix}".rstrip(":"))
        # Many files give xacro's address as their default namespace too.
        if namespace and "xacro" not in namespace:
            prefixes.update(key[6:] for key, value in attributes.items() if key[:6] == "xmlns:" and value == namespace)
            prefixes.discard("xacro")
        own = {local(key): value for key, value in attributes.items()}
        if len(own) < len(attributes):
            refuse(f"<{tag}> has an attribute twice, under two prefixes of one namespace")
        if len(open_elements) > MAX_DEPTH:
            refuse(f"elements are nested deeper than the limit of {MAX_DEPTH}")
        element = Element(local(tag), own, parser.CurrentLineNumber)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    # Both can multiply the size of a small file without bound.
    parser.EntityDeclHandler = lambda name, *_: refuse(f"the entity {name!r} is declared; entities are not expanded")
    parser.AttlistDeclHandler = lambda name, *_: refuse(f"attributes of <{name}> are declared; a DTD is not applied")
    try:
        # Unless a file stands alone, an unknown entity may be its DTD's, and the parser drops it without a word.
        parser.Parse('<?xml version="1.0" standalone="yes"?>' + text, True)
    except expat.ExpatError as error:
        inside = f", inside the <{open_elements[-1].tag}> of line {open_elements[-1].line}" if open_elements[1:] else ""
        raise ModelError(f"Malformed XML on line {error.lineno}{inside}: {expat.ErrorString(error.code)}.") from None
    return open_elements[0].children[0]
