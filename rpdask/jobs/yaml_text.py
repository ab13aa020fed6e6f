"""YAML text to plain values, with each ${NAME} filled in, within limits."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from rpdask.jobs.validation import blaming

# Far above any file that a person or a script writes, and read within seconds.
MOST_BYTES = 2**20
MOST_DEPTH = 32
MOST_VALUES = 50_000
MOST_CHARACTERS = 2**16

# Between braces or brackets, YAML would take the braces of a name for its own. While it parses,
# they are two characters that the standard reserves for a program's private use.
_NAME = re.compile(r"\$\{([^{}\s]*)\}")
_HIDDEN_NAME = re.compile("(\\$?)\\$\ufdd0(.*?)\ufdd1")
_PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,17}")


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, and what passes a limit once its aliases are expanded."""

    def __init__(self, text: bytes | str, value_of: Callable[[str], str]) -> None:
        super().__init__(text)
        self.buffer: str = _NAME.sub("$\ufdd0\\1\ufdd1", self.buffer)
        self._value_of = value_of
        self._depth = self._values = 0
        # For each finished node: the values in it, and the levels.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values
        place = f"line {event.start_mark.line + 1}"
        self._depth += 1
        require_within(place, self._depth, MOST_DEPTH, "levels")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            levels = max((self._extents[child][1] for child in _children(node)), default=0)
            self._extents[node] = self._values - before + 1, levels + 1
        elif node not in self._extents:
            raise ValueError(f"{place}: an alias stands inside its own anchor")
        values, levels = self._extents[node]
        self._values = before + values
        require_within(place, self._values, MOST_VALUES, "values, counting aliases")
        require_within(place, self._depth + levels, MOST_DEPTH, "levels")
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        """A name's value is never parsed, so it can hold any character."""
        node = super().compose_scalar_node(anchor)
        with blaming(f"line {node.start_mark.line + 1}"):
            node.value, count = _HIDDEN_NAME.subn(self._filled, node.value)
        if count and not node.style and _PLAIN_INTEGER.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:int"
        return node

    def _filled(self, found: re.Match[str]) -> str:
        return f"${{{found[2]}}}" if found[1] else self._value_of(found[2])

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except AttributeError, LookupError, OverflowError, TypeError, ValueError:
            kind = node.tag.rpartition(":")[2]
            raise ValueError(f"line {node.start_mark.line + 1}: not a valid {kind}") from None


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.ScalarNode):
        place = f"line {node.start_mark.line + 1}"
        require_within(place, len(node.value), MOST_CHARACTERS, "characters in a value")
        return []
    if isinstance(node, yaml.SequenceNode):
        return node.value
    seen = set()  # PyYAML would silently keep only the last of two equal keys.
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            raise ValueError(f"line {key.start_mark.line + 1}: {key.value} is given twice")
        seen.add(key.value)
    return [child for pair in node.value for child in pair]


def require_within(place: str, count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"{place}: the limit is {most:,} {what}")


def parse(text: bytes | str, value_of: Callable[[str], str]) -> Any:
    require_within("too long", len(text), MOST_BYTES, "bytes")
    try:
        return _Loader(text, value_of).get_single_data()
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, and the problem an alias or tag: each may be a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = re.sub(r"(alias|tag|handle|anchor) ['\"].*", r"\1", str(error.problem))
        raise ValueError(f"line {line}: {problem}") from None
    except (yaml.YAMLError, OverflowError) as error:
        raise ValueError(f"not YAML: {error}") from None
