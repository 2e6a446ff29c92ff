"""Read a YAML file into msgspec structs, with the line and key in every error.

The declared type determines how a scalar is read. YAML's implicit typing would read the address
`1:2:3:4:5:6:7:8` as a number, and PyYAML silently accepts a duplicate key.
"""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, cast

import msgspec
import yaml
from msgspec import inspect

from flowwarden.common.errors import FlowwardenError

MAX_FILE_BYTES = 256 * 1024
_MAX_DEPTH = 16
_MAX_VALUE_COUNT = 200_000  # aliases can expand a small file exponentially
_SEQUENCE_TYPES = (inspect.ListType, inspect.VarTupleType)
_OCTAL_OR_BASE_60 = re.compile(r"^[-+]?0+[1-9_][0-9_]+$|:")
"""YAML reads 010 as 8, and 20:25 as 1225. Such values stay text, so validation rejects them."""


def read_yaml[T](path: Path, document_type: type[T], base: T | None = None) -> T:
    """The keys that the file omits keep their values from `base`, or else their defaults."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise FlowwardenError(f"{path} is over the limit of {MAX_FILE_BYTES >> 10} KiB for settings")
    return parse_yaml(content, document_type, str(path), base)


def parse_yaml[T](content: bytes, document_type: type[T], file_name: str, base: T | None = None) -> T:
    try:
        _check_depth(content)
        if (root := yaml.compose(content, yaml.CSafeLoader)) is None:
            return base or document_type()
        type_info = inspect.type_info(document_type)
        return cast(T, _NodeConverter(type_info).convert_node(root, type_info, "", base))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "\N{NO-BREAK SPACE}".encode() in content:
            cause += "; the file contains no-break spaces, as text from a web page does, so retype its spaces"
        elif "cannot start any token" in cause:
            cause += "; indent with spaces and not tabs, and quote values with special characters"
        cause = re.sub(r"://\S+", "://...", cause)  # a notification URL is a secret
        raise FlowwardenError(f"{file_name}, line {line}: {cause}") from error
    except yaml.reader.ReaderError as error:
        raise FlowwardenError(
            f"{file_name} is not UTF-8 text: {error.reason} at byte {error.position}"
        ) from error


def _check_depth(content: bytes) -> None:
    """The composer recurses in C, where deep nesting would overflow the stack."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            _raise_error(event, f"nested over {_MAX_DEPTH} levels deep")


class _NodeConverter:
    def __init__(self, root_type: inspect.Type) -> None:
        self._valid_keys = list(_list_keys(root_type, ""))
        self._value_count = 0

    def convert_node(self, node: yaml.Node, type_info: inspect.Type, key: str, base: Any = None) -> Any:
        self._value_count += 1
        if self._value_count > _MAX_VALUE_COUNT:
            _raise_error(node, f"aliases expand to over {_MAX_VALUE_COUNT:,} values")
        if _is_integer_or_text(type_info) and isinstance(node, yaml.ScalarNode):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(_normalize_number(node), int, strict=False)
            return node.value
        if isinstance(type_info, inspect.UnionType):  # an optional type
            type_info = type_info.types[0]
        if isinstance(type_info, inspect.StructType):
            return self._convert_struct(node, type_info, key, base)
        if isinstance(type_info, inspect.DictType):
            return (base or {}) | {
                name: self.convert_node(value_node, type_info.value_type, _join_key(key, name))
                for name, _, value_node in _list_entries(node, key)
            }
        if isinstance(type_info, _SEQUENCE_TYPES):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            return [self.convert_node(item, type_info.item_type, key) for item in items]
        if not isinstance(node, yaml.ScalarNode):
            _raise_error(node, f"{key} takes one value")
        if isinstance(type_info, inspect.BoolType):
            return yaml.SafeLoader.bool_values.get(node.value.lower(), node.value)
        if isinstance(type_info, inspect.IntType | inspect.FloatType):
            return _normalize_number(node)
        if isinstance(type_info, inspect.LiteralType) and node.value not in type_info.values:
            choices = ", ".join(map(str, type_info.values))
            _raise_error(node, f"{key} cannot be {node.value!r}; choose from {choices}")
        return node.value

    def _convert_struct(self, node: yaml.Node, type_info: inspect.StructType, path: str, base: Any) -> Any:
        fields = {field.encode_name: field for field in type_info.fields}
        annotations = {field.encode_name: field.type for field in msgspec.structs.fields(type_info.cls)}
        arguments = msgspec.structs.asdict(base) if base else {}
        for name, key_node, value_node in _list_entries(node, path, f", with keys from {', '.join(fields)}"):
            key = _join_key(path, name)
            if name not in fields:
                nearest_key = self._find_nearest_key(name, path)
                _raise_error(key_node, f"unknown key {key}; the nearest valid key is {nearest_key}")
            field = fields[name]
            if not _is_null(value_node):
                value = self.convert_node(value_node, field.type, key, arguments.get(field.name))
            elif getattr(field.type, "min_length", None):
                value = []
            elif _is_optional_value(field.type):
                value = None
            else:  # an empty key or section changes nothing
                continue
            arguments[field.name] = _validate_value(value_node, value, annotations[name], key)
        try:
            return type_info.cls(**arguments)
        except ValueError as error:
            _raise_error(node, f"{path}: {error}")

    def _find_nearest_key(self, name: str, path: str) -> str:
        """The key may be misspelled, or in the wrong section."""

        def compute_similarity(key: str) -> float:
            section, _, last_name = key.rpartition(".")
            matcher = difflib.SequenceMatcher(None, name[:64].lower(), key if "." in name else last_name)
            return matcher.ratio() + 0.2 * (section == path)

        return max(self._valid_keys, key=compute_similarity)


def _list_entries(node: yaml.Node, path: str, hint: str = "") -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    """Yield each entry's name, key node and value node. Names stay text, even `1` or `No`."""
    if _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        _raise_error(node, f"{path or 'the file'} must hold `key: value` lines{hint}")
    seen_names = set()
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            _raise_error(key_node, f"{path or 'the file'} has a list or mapping as a key")
        if (name := key_node.value) in seen_names:
            _raise_error(key_node, f"{_join_key(path, name)} is given twice; merge the two")
        seen_names.add(name)
        yield name, key_node, value_node


def _normalize_number(node: yaml.ScalarNode) -> Any:
    """Rewrite the spellings that YAML has and msgspec lacks, such as 12_000 and .5."""
    if node.tag.endswith((":int", ":float")) and not _OCTAL_OR_BASE_60.search(node.value):
        with suppress(ValueError, IndexError):  # an explicit tag can mark any text as a number
            return str(yaml.constructor.SafeConstructor().construct_document(node))
    return node.value


def _validate_value(node: yaml.Node, value: Any, annotation: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        cause = "it has an invalid character" if "regex" in str(error) and value else error
        _raise_error(node, f"{key} cannot be {f'{value!r:.60}' if value else 'empty'}: {cause}")


def _list_keys(type_info: inspect.Type, path: str) -> Iterator[str]:
    if isinstance(type_info, inspect.UnionType):
        yield from _list_keys(type_info.types[0], path)
    elif isinstance(type_info, _SEQUENCE_TYPES):
        yield from _list_keys(type_info.item_type, path)
    elif isinstance(type_info, inspect.StructType):
        for field in type_info.fields:
            yield (key := _join_key(path, field.encode_name))
            yield from _list_keys(field.type, key)


def _join_key(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_integer_or_text(type_info: inspect.Type) -> bool:
    members = type_info.types if isinstance(type_info, inspect.UnionType) else ()
    return set(map(type, members)) == {inspect.IntType, inspect.StrType}


def _is_optional_value(type_info: inspect.Type) -> bool:
    return isinstance(type_info, inspect.UnionType) and not isinstance(type_info.types[0], inspect.StructType)


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _raise_error(location: yaml.Node | yaml.Event, message: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=message, problem_mark=cast(yaml.Mark, location.start_mark))
