"""Reads YAML as people save it. Scalars but null and an environment's arguments stay text, for the model."""

import logging
from pathlib import Path
from typing import Any

import yaml

from gearstick.core import ConfigError
from gearstick.core.decoding import decode
from gearstick.core.files import expand_home
from gearstick.settings.document import MAX_DEPTH, MAX_VALUES, Document, KeyPath, shortened
from gearstick.settings.env_values import ARGUMENT_KEYS, typed
from gearstick.settings.fields import describe

logger = logging.getLogger(__name__)

MAX_BYTES = 256 * 1024
MAX_CHARACTERS = 1_000_000
MAX_KEY = 1024
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"null", "bool", "int", "float", "str", "timestamp", "value", "merge", "seq", "map", "python/tuple"}


def read_document(path: str | Path) -> Document:
    try:
        with Path(expand_home(path)).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a settings file.")
    reader = _Reader(decode(data, path), str(path), numbered=True)
    values = reader.read()
    if values is None:
        logger.warning("%s is empty, so it sets nothing.", path)
    elif not isinstance(values, dict):
        expected = "`key: value` lines, with a space after each colon"
        raise ConfigError(f"{path}: expected {expected}, but got {describe(values)}. Is this a YAML file?")
    return Document(values or {}, {(): str(path)} | reader.places, tuple(reader.blanks))


def read_value(text: str, place: str, path: KeyPath = ()) -> Any:
    """One value typed on the command line, for the key at `path`."""
    return _Reader(text, place, numbered=False).read(path)


class _Loader(yaml.SafeLoader):
    """Text from a web page is often laid out with no-break spaces, so they count as spaces in YAML's grammar.

    Within a value they stay, because the scanner copies values without `peek`.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character == "\N{NO-BREAK SPACE}" else character


class _Reader:
    """Turns PyYAML's nodes into plain values, within the limits, and notes the line of each key."""

    def __init__(self, text: str, name: str, *, numbered: bool) -> None:
        self.text, self.name, self.numbered = text, name, numbered
        self.places: dict[KeyPath, str] = {}
        self.blanks: list[KeyPath] = []
        self.repeated: set[yaml.Node] = set()
        self.count = self.characters = 0

    def read(self, path: KeyPath = ()) -> Any:
        try:
            self._check_depth()
            node = yaml.compose(self.text, _Loader)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            place = self._place(self.text.count("\n", 0, error.position))
            raise ConfigError(f"{place}: a control character. Is this a YAML file?") from None
        except ConfigError:
            raise
        except (ValueError, OverflowError):  # PyYAML's own slip, on an escape such as \UFFFFFFFF
            raise ConfigError(f"{self.name}: not valid YAML (an escape or a version is out of range).") from None
        return None if node is None else self._convert(node, path, 0)

    def _place(self, line: int) -> str:
        return f"{self.name}, line {line + 1}" if self.numbered else self.name

    def _error(self, node: Any, text: str) -> ConfigError:
        return ConfigError(f"{self._place(node.start_mark.line)}: {text}.")

    def _check_depth(self) -> None:
        # Before composing, which recurses.
        depth = 0
        for event in yaml.parse(self.text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")

    def _syntax_error(self, error: Any) -> ConfigError:
        mark = error.problem_mark
        problem = shortened(", ".join(filter(None, (error.context, error.problem))))
        if self.text.startswith("\t", mark.index):
            text = "YAML does not allow a tab here. Use spaces"
        elif self.text.startswith("```", mark.index):
            text = "this is Markdown's mark for code. Remove the ``` lines"
        elif "escape" in str(error.problem):
            text = f"not valid YAML ({problem}). Put a path with backslashes in single quotes"
        else:
            text = f"not valid YAML ({problem}). Check the indentation, colons and quotes here and just above"
        return ConfigError(f"{self._place(mark.line)}: {text}.")

    def _check_node(self, node: yaml.Node, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES:
            raise self._error(node, f"more than {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep once aliases are expanded")
        if isinstance(node, yaml.ScalarNode):
            self.characters += len(node.value)
        if self.characters > MAX_CHARACTERS:
            raise self._error(node, f"more than {MAX_CHARACTERS:,} characters once aliases are expanded")
        if node.tag.removeprefix(_TAG) not in _PLAIN_TAGS:
            tag = shortened(node.tag.replace(_TAG, "!!"))
            raise self._error(node, f"tags such as {tag} are not read. Remove them, and write plain keys and values")

    def _convert(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self._check_node(node, depth)
        if isinstance(node, yaml.ScalarNode):
            if node.tag != _TAG + "null":
                is_bare_argument = node.style is None and any(key in path for key in ARGUMENT_KEYS)
                return typed(node.value) if is_bare_argument else node.value
            if not node.value:
                self.blanks.append(path)
            return None
        if isinstance(node, yaml.SequenceNode):
            self.places |= {(*path, i): self._place(item.start_mark.line) for i, item in enumerate(node.value)}
            return [self._convert(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        values = {}
        for name, (key, value) in self._entries(node, depth).items():
            self.places[*path, name] = self._place(key.start_mark.line)
            values[name] = self._convert(value, (*path, name), depth + 1)
        return values

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """The key and value nodes of a block, with those that `<<` merges in.

        PyYAML's own merging knows no limits, and of two `<<` lines it drops the first.
        """
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "`<<` can only merge a block of keys")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._check_node(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a plain name")
            if len(key.value) > MAX_KEY:
                raise self._error(key, f"a key may have at most {MAX_KEY:,} characters")
            if key.tag == _TAG + "merge":
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    self._check_node(source, depth)
                    merged |= self._entries(source, depth + 1)
                continue
            if key.value in own and key not in self.repeated:
                self.repeated.add(key)  # Aliases would repeat the warning.
                place, first = self._place(key.start_mark.line), own[key.value][0].start_mark.line + 1
                logger.warning("%s: %r was already set on line %d. The last one counts.", place, key.value, first)
            own[key.value] = key, value
        return merged | own
