"""Parsing YAML so that a setting's declared type, and not YAML's guess, decides what a scalar means."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, get_args, get_origin

import yaml
from pydantic import BaseModel

from farseek.config.section import list_member_types

MAX_NODE_COUNT = 100_000  # with aliases expanded
_NUMBER_TAG = "!number"
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?$")
_KEPT_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "null", "merge")}


@dataclass(frozen=True)
class Scalar:
    """An unquoted number or boolean. A setting that takes text gets `text`, so `007` and `no` stay as written."""

    text: str
    value: bool | int | float


class _Loader(yaml.SafeLoader):
    """Numbers are decimal: YAML 1.1 would read `010` as 8 and `1:30` as 90. Keys are text, and unique."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {
        first_character: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_nodes(node, {}) > MAX_NODE_COUNT:
            raise yaml.MarkedYAMLError(problem=f"it expands to more than {MAX_NODE_COUNT:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key_node.start_mark)
            if key_node.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key_node.value}", problem_mark=key_node.start_mark)
            seen_keys.add(key_node.value)
        merged_node = yaml.MappingNode(node.tag, list(node.value))  # flattening a shared node would repeat its keys
        self.flatten_mapping(merged_node)
        return {key.value: self.construct_object(value, deep=True) for key, value in merged_node.value}


def _count_nodes(node: yaml.Node, known_counts: dict[yaml.Node, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if node not in known_counts:
        children = [child for _, child in node.value] if isinstance(node, yaml.MappingNode) else node.value
        known_counts[node] = 1 + sum(_count_nodes(child, known_counts) for child in children)
    return known_counts[node]


def _construct_number(_: _Loader, node: yaml.ScalarNode) -> Scalar:
    digits = node.value.replace("_", "")
    return Scalar(node.value, int(digits) if digits.lstrip("+-").isdecimal() else float(digits))


def _construct_boolean(loader: _Loader, node: yaml.ScalarNode) -> Scalar:
    return Scalar(node.value, loader.construct_yaml_bool(node))


_Loader.add_implicit_resolver(_NUMBER_TAG, _NUMBER, list("+-.0123456789"))
_Loader.add_constructor(_NUMBER_TAG, _construct_number)
_Loader.add_constructor("tag:yaml.org,2002:bool", _construct_boolean)
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_mapping)
_Loader.add_constructor("tag:yaml.org,2002:seq", lambda loader, node: loader.construct_sequence(node, deep=True))


def parse_yaml(content: str | bytes) -> Any:
    """Numbers and booleans come as `Scalar`s, for `resolve_scalars`. Raises ValueError if `content` is not YAML."""
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def resolve_scalars(value: Any, annotation: Any) -> Any:
    """Replace each `Scalar` in `value` with its text where `annotation` takes text, and else with its value."""
    member_types = list_member_types(annotation)
    if isinstance(value, Scalar):
        return value.text if str in member_types else value.value
    if isinstance(value, list):
        return [resolve_scalars(item, _get_item_type(member_types, "")) for item in value]
    if isinstance(value, dict):
        return {key: resolve_scalars(item, _get_item_type(member_types, key)) for key, item in value.items()}
    return value


def _get_item_type(member_types: list[Any], key: str) -> Any:
    for member in member_types:
        if get_origin(member) in (list, dict):
            return get_args(member)[-1]
        if isinstance(member, type) and issubclass(member, BaseModel) and key in member.model_fields:
            return member.model_fields[key].annotation
    return Any
