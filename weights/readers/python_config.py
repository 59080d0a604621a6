"""Reading a config that is written in Python, without running it."""

import ast
from typing import Any


def read_assignments(text: str) -> dict[str, Any]:
    """Give the value of each top-level name. What would need running is kept as its source text."""
    names: dict[str, Any] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                names[name] = _value(value, names)
    return names


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, names) for item in items]
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            entries: dict[str, Any] = {}
            for keyword in keywords:
                value = _value(keyword.value, names)
                entries |= {keyword.arg: value} if keyword.arg else value
            return entries
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)
