"""The YAML file of `run --config`."""

import argparse
import difflib
import os
import re
from typing import Any, Dict, Iterable, Iterator, List, Tuple

import yaml

from edge.addresses import redact
from edge.errors import UserError
from edge.run_options import Extend
from edge.sources.source import Settings

MAX_BYTES = 256 * 1024

_SOURCE_KEYS = ("source", "name", *Settings._fields)
_SYNONYMS = {"sources": "source", "outputs": "output", "url": "source"}
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_config(path: str, actions: Iterable[argparse.Action]) -> Dict[str, Any]:
    """Values by option name. Each is read as text and checked as on the command line, so that YAML's
    guesses at types cannot turn a class called `no` or a token of digits into something else.
    """
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError("{} is over {} KB, which is too large for options".format(path, MAX_BYTES // 1024))
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = (error.problem_mark.line if error.problem_mark else 0) + 1
        raise UserError("{}, line {}: not valid YAML: {}".format(path, line, error.problem)) from None
    except (yaml.YAMLError, RecursionError):
        raise UserError("{} is not a YAML text file: save it as UTF-8".format(path)) from None
    reader = _Reader(path, {action.dest: action for action in actions if action.dest != "config"})
    return {} if root is None or _is_empty(root) else reader.options(root)


def _is_empty(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


class _Reader:
    def __init__(self, path: str, actions: Dict[str, argparse.Action]) -> None:
        self._path = path
        self._actions = actions

    def options(self, root: yaml.Node) -> Dict[str, Any]:
        return {key: self._value(key, node) for key, node in self._entries(root, list(self._actions))}

    def _entries(self, mapping: yaml.Node, known: List[str]) -> Iterator[Tuple[str, yaml.Node]]:
        if not isinstance(mapping, yaml.MappingNode):
            raise self._error(mapping, "expected lines of `option: value`, with a space after the colon")
        seen = set()
        for key_node, node in mapping.value:
            typed = self._text("a key", key_node)
            key = typed.lstrip("-").replace("-", "_")
            key = _SYNONYMS.get(key, key)
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.55)
                hint = "did you mean {!r}?".format(close[0]) if close else "there are " + ", ".join(known)
                raise self._error(key_node, "unknown option {!r}; {}".format(redact(typed), hint))
            if key in seen:
                raise self._error(
                    key_node, "{} is given twice; for several values, write a list".format(typed)
                )
            seen.add(key)
            if not _is_empty(node):
                yield key, node

    def _value(self, key: str, node: yaml.Node) -> Any:
        if not isinstance(self._actions[key], Extend):
            return self._converted(key, node)
        values: List[Any] = []
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if key == "source" and isinstance(item, yaml.MappingNode):
                values.append(self._source(item))
            elif key == "class_conf" and isinstance(item, yaml.MappingNode):
                values += [
                    (self._text(key, name), self._converted("conf", conf)) for name, conf in item.value
                ]
            elif key == "classes" and item is not node:
                values.append(self._text(key, item))  # in a list, a name may hold a comma
            else:
                value = self._converted(key, item)
                values += value if isinstance(value, list) else [value]
        return values

    def _source(self, mapping: yaml.Node) -> Dict[str, Any]:
        fields = {
            key: self._converted(key, node) if key in Settings._fields else self._text(key, node)
            for key, node in self._entries(mapping, list(_SOURCE_KEYS))
        }
        if "source" not in fields:
            raise self._error(mapping, "this source needs a line such as `url: rtsp://...`")
        return fields

    def _converted(self, key: str, node: yaml.Node) -> Any:
        action, text = self._actions[key], self._text(key, node)
        if action.nargs == 0:
            if text.lower() not in _SWITCH:
                raise self._error(node, "{}: expected true or false, not {!r}".format(key, text))
            return _SWITCH[text.lower()]
        try:
            value = action.type(text) if callable(action.type) else text
        except argparse.ArgumentTypeError as error:
            raise self._error(node, "{}: {}".format(key, error)) from None
        except ValueError:
            wanted = "a whole number" if action.type is int else "a number"
            hint = "; write decimals with a point" if re.fullmatch(r"\d*,\d+", text) else ""
            raise self._error(node, "{}: expected {}, not {!r}{}".format(key, wanted, text, hint)) from None
        if action.choices and value not in action.choices:
            choices = ", ".join(action.choices)
            raise self._error(node, "{}: expected one of {}, not {!r}".format(key, choices, text))
        return value

    def _text(self, key: str, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or _is_empty(node):
            hint = '; standard output is "-", in quotes' if key == "output" else ""
            raise self._error(node, "{}: expected one value here{}".format(key, hint))
        return str(node.value)

    def _error(self, node: yaml.Node, message: str) -> UserError:
        return UserError("{}, line {}: {}".format(self._path, node.start_mark.line + 1, message))
