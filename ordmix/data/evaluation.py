"""Run an expression's Python code on the columns of a frame."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data.formula import find_variable_nodes, parse_expression


class AggregateError(ValueError):
    """A part of an expression, such as x.mean(), reduces several rows to one value."""


def evaluate_code(
    expression: str,
    columns: Mapping[str, pd.Series],
    functions: Mapping[str, Any],
    state: dict[str, Any],
    *,
    rejects_aggregates: bool = False,
) -> Any:
    """Evaluate `expression`. Each stateful call, such as bs(x), keeps an entry in `state`.

    Formulaic's evaluator loses the state of a repeated call, and lets a column shadow a function.
    """
    tree, aliases = parse_expression(expression)
    variables = find_variable_nodes(tree, aliases, columns)
    namespace, row_count = dict(functions), len(next(iter(columns.values())))

    def bind_value(value: Any) -> ast.Name:
        namespace[name := f"__value_{len(namespace)}"] = value
        return ast.Name(name, ast.Load())

    def wrap_node(function: Callable[[Any], Any], node: ast.expr) -> ast.Call:
        return ast.Call(bind_value(function), [node], [])

    def validate_row_count(value: Any) -> Any:
        # A tuple or a dict is C() or a spline, whose operand has been checked.
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
        if not isinstance(value, dict | tuple) and row_count not in shape:
            raise AggregateError(expression)
        return value

    def rewrite_node(node: Any, is_checked: bool) -> Any:
        if node in variables:
            return bind_value(columns[variables[node]])
        if not isinstance(node, ast.AST):
            return node
        name = _get_function_name(node)
        _validate_argument_count(node, name, functions)
        is_stateful = getattr(functions.get(name), "__is_stateful_transform__", False)
        call_state = state.setdefault(ast.unparse(node), {}) if is_stateful else None
        is_checked &= _has_row_dependency(node, variables)
        # Options are stored at the first call, so that knots=x.quantile(...) can be repeated.
        operand = (
            node.args[:1] if isinstance(node, ast.Call) and (is_stateful or name == "C") else None
        )
        for field, value in ast.iter_fields(node):
            children = [
                rewrite_node(child, is_checked and (operand is None or child in operand))
                for child in (value if isinstance(value, list) else [value])
            ]
            setattr(node, field, children if isinstance(value, list) else children[0])
        match node:
            case ast.Call() if is_stateful:
                node.keywords.append(ast.keyword("_state", bind_value(call_state)))
            case _ if not state.get("counts_booleans"):
                pass
            case ast.Call() if name in ("np.add", "np.subtract"):
                node.args = [wrap_node(_widen_booleans, argument) for argument in node.args]
            case ast.Call(ast.Attribute(_, "add" | "radd" | "sub" | "rsub") as method):
                method.value = wrap_node(_widen_booleans, method.value)
            case ast.Call(ast.Attribute(_, "map")):
                node = wrap_node(_convert_scores, node)
            case ast.UnaryOp(ast.USub()):
                node.operand = wrap_node(_widen_booleans, node.operand)
            case ast.BinOp(_, ast.Add() | ast.Sub() | ast.Mult() | ast.Pow() as operator):
                # A product of booleans is their conjunction, and stays a factor.
                widen = _widen_integers if isinstance(operator, ast.Mult) else _widen_booleans
                node.left, node.right = wrap_node(widen, node.left), wrap_node(widen, node.right)
        is_reduction = is_checked and isinstance(node, ast.Call | ast.Subscript)
        return wrap_node(validate_row_count, node) if is_reduction else node

    rewritten = ast.fix_missing_locations(rewrite_node(tree, rejects_aggregates))
    return eval(compile(rewritten, "<formula>", "eval"), namespace)


def _get_function_name(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _validate_argument_count(node: ast.AST, name: str, functions: Mapping[str, Any]) -> None:
    """Raise TypeError for np.maximum(a, b, c), where NumPy would overwrite c as the output."""
    function = getattr(np, name[3:], None) if name.startswith("np.") else functions.get(name)
    if isinstance(node, ast.Call) and isinstance(function, np.ufunc) and node.args[function.nin :]:
        raise TypeError(f"{name}() takes {function.nin} argument(s), not {len(node.args)}.")


def _has_row_dependency(node: ast.AST, variables: Mapping[ast.Name, str]) -> bool:
    """Return whether `node` reads a column's values, and not only its categories or dtype."""
    if isinstance(node, ast.Attribute) and node.attr in ("categories", "dtype"):
        return False
    children = ast.iter_child_nodes(node)
    return node in variables or any(_has_row_dependency(child, variables) for child in children)


def _convert_scores(value: Any) -> Any:
    """Convert a factor that `map` gave numeric labels to numbers. pandas keeps it categorical."""
    categories = getattr(getattr(value, "dtype", None), "categories", None)
    is_scored = categories is not None and categories.dtype.kind in "iuf"
    return value.astype(float) if is_scored else value


def _widen_integers(value: Any) -> Any:
    """Convert narrow integers, such as a factor's int8 codes, so that they cannot overflow."""
    dtype = getattr(value, "dtype", None)
    return value.astype(np.int64) if dtype in (np.int8, np.int16) else value


def _widen_booleans(value: Any) -> Any:
    """Convert booleans to 0 and 1, since NumPy adds them by a logical OR."""
    is_boolean = getattr(getattr(value, "dtype", None), "kind", "") == "b"
    return value.astype(np.int64) if is_boolean else _widen_integers(value)
