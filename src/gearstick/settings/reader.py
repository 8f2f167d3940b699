"""Reads YAML as people save it. Every scalar but null stays text, for the model to interpret."""

import codecs
import logging
from pathlib import Path
from typing import Any

import yaml

from gearstick.core import ConfigError
from gearstick.settings.document import MAX_DEPTH, Document, KeyPath
from gearstick.settings.fields import describe

logger = logging.getLogger(__name__)

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
_TAG = "tag:yaml.org,2002:"


def read_document(path: str | Path) -> Document:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a settings file.")
    reader = _Reader(_decode(data, path), str(path), numbered=True)
    values = reader.read()
    if values is None:
        logger.warning("%s is empty, so it sets nothing.", path)
    elif not isinstance(values, dict):
        raise ConfigError(
            f"{path}: expected `key: value` lines, with a space after each colon, but got {describe(values)}."
        )
    return Document(values or {}, {(): str(path)} | reader.places)


def read_value(text: str, place: str) -> Any:
    """One value typed on the command line."""
    return _Reader(text, place, numbered=False).read()


def _decode(data: bytes, path: str | Path) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data:  # UTF-16 without a mark: ASCII characters have a zero in their high byte.
        encodings = ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        # Text copied from a web page is often indented with no-break spaces.
        return text.lstrip("\ufeff").replace("\N{NO-BREAK SPACE}", " ")
    raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.")


class _Reader:
    def __init__(self, text: str, name: str, *, numbered: bool) -> None:
        self.text, self.name, self.numbered = text, name, numbered
        self.places: dict[KeyPath, str] = {}
        self.count = 0

    def read(self) -> Any:
        try:
            self._check_depth()
            node = yaml.compose(self.text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            place = self._place(self.text.count("\n", 0, error.position))
            raise ConfigError(f"{place}: a control character. Is this a YAML file?") from None
        return None if node is None else self._convert(node, (), 0)

    def _place(self, line: int) -> str:
        return f"{self.name}, line {line + 1}" if self.numbered else self.name

    def _error(self, node: Any, text: str) -> ConfigError:
        return ConfigError(f"{self._place(node.start_mark.line)}: {text}.")

    def _check_depth(self) -> None:
        # Before composing, which recurses.
        depth = 0
        for event in yaml.parse(self.text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")

    def _syntax_error(self, error: Any) -> ConfigError:
        mark = error.problem_mark
        if self.text[mark.index : mark.index + 1] == "\t":
            return ConfigError(f"{self._place(mark.line)}: YAML does not allow a tab here. Use spaces.")
        if self.text.startswith("```", mark.index):
            return ConfigError(f"{self._place(mark.line)}: this is Markdown's mark for code. Remove the ``` lines.")
        problem = ", ".join(filter(None, (error.context, error.problem)))
        return ConfigError(
            f"{self._place(mark.line)}: not valid YAML ({problem}). "
            "Check the indentation, colons and quotes here and just above."
        )

    def _visit(self, node: yaml.Node, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES:
            raise self._error(node, f"more than {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep once aliases are expanded")

    def _convert(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self._visit(node, depth)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _TAG + "null" else node.value
        if isinstance(node, yaml.SequenceNode):
            self.places |= {(*path, i): self._place(item.start_mark.line) for i, item in enumerate(node.value)}
            return [self._convert(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        values = {}
        for name, (key, value) in self._entries(node, depth).items():
            self.places[*path, name] = self._place(key.start_mark.line)
            values[name] = self._convert(value, (*path, name), depth + 1)
        return values

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """The key and value nodes of a block, with those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "`<<` can only merge a block of keys")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._visit(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a plain name")
            if key.tag == _TAG + "merge":
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    self._visit(source, depth)
                    merged |= self._entries(source, depth + 1)
                continue
            if key.value in own:
                place, first = self._place(key.start_mark.line), own[key.value][0].start_mark.line + 1
                logger.warning("%s: %r was already set on line %d. The last one counts.", place, key.value, first)
            own[key.value] = key, value
        return merged | own
