"""Determine whether a design from a file can be evaluated without trusting its author."""

import ast

import numpy as np

from ordmix.data.design import Design
from ordmix.data.formula import find_variable_nodes, parse_expression

_FUNCTIONS = {
    *("C", "I", "bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize"),
    *("abs", "exp", "exp2", "exp10", "log", "log2", "log10"),
    *("Diff", "Helmert", "Poly", "Sum", "Treatment"),
}
_MEMBERS = {
    "np": {name for name, item in vars(np).items() if isinstance(item, np.ufunc)}
    | {"clip", "pi", "round", "where"},
    "contr": {"SAS", "diff", "helmert", "poly", "sum", "treatment"},
}
_SAFE_NODE_TYPES = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Constant, ast.List, ast.Tuple, ast.Load),
    *(ast.Compare, ast.cmpop, ast.UnaryOp, ast.unaryop, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr),
)


def find_unsafe_expressions(design: Design) -> list[str]:
    """List the expressions that do more than arithmetic and known transformations of columns."""
    expansion, columns = design.expansion, set(design.variables)
    expressions = {part for term in expansion.terms for part in term} | set(expansion.states)
    return sorted(code for code in expressions - columns if not _is_safe(code, columns))


def _is_safe(expression: str, columns: set[str]) -> bool:
    try:
        tree, aliases = parse_expression(expression)
    except (SyntaxError, RecursionError):
        return False
    nodes, variables = list(ast.walk(tree)), find_variable_nodes(tree, aliases, columns)
    namespaces = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    called = {node.func for node in nodes if isinstance(node, ast.Call)}

    def is_allowed(node: ast.AST) -> bool:
        match node:
            case ast.Attribute(ast.Name(namespace) as owner, member):
                return owner not in variables and member in _MEMBERS.get(namespace, ())
            # A column cannot be called, and one named `eval` must not allow the builtin.
            case ast.Name(name) if node in called:
                return name in _FUNCTIONS
            case ast.Name(name):
                return node in namespaces or name in _FUNCTIONS or variables.get(node) in columns
            case ast.BinOp(_, ast.Pow()):
                return any(isinstance(part, ast.Name) for part in ast.walk(node))
        return isinstance(node, _SAFE_NODE_TYPES)

    return all(map(is_allowed, nodes))
