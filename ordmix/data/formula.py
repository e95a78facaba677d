"""Read a formula's response, terms and variables, without running any of its code."""

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token
from formulaic.transforms.contrasts import ContrastsRegistry

from ordmix.data.messages import validate_columns
from ordmix.data.quoting import escape_brackets, quote_name, replace_names, restore_names

# A term is a product of expressions, each a column's name or Python code.
type Term = tuple[str, ...]

_NAMESPACES = {"np": np, "contr": ContrastsRegistry}
_CONTRASTS = {"Treatment", "Poly", "Sum", "Helmert", "Diff"}
_GLOBALS = {*_NAMESPACES, *_CONTRASTS, "bool", "int", "float", "str"}
_POWERS = ("^", "**")
_EXAMPLES = "as in 'rating ~ x + sector' or, for counts, 'dead + malformed + normal ~ dose'"


class ParsedFormula(NamedTuple):
    """The response's columns, the terms in their written order, and the grouping columns."""

    response: list[str]
    terms: tuple[Term, ...]
    groups: list[str]


def parse_formula(formula: str, columns: Sequence[str], reserved: Collection[str]) -> ParsedFormula:
    """Split a formula into its parts.

    A dot expands to the columns that are not in the response, not groups and not `reserved`.
    """
    code, aliases = replace_names(escape_brackets(formula), set(columns))
    with _explain_syntax_errors(formula):
        code, groups = _split_groups(code, aliases)
        tokens = list(tokenize(code))
        _validate_operators(tokens, aliases)
        left, _ = _parse_sides(code, [], formula)
    if any(len(term) > 1 or term[0].eval_method is not Factor.EvalMethod.LOOKUP for term in left):
        raise ValueError(f"The left side of {formula!r} must be column names, {_EXAMPLES}.")
    # Tokens include the names that the formula subtracts, where a typo would go undetected.
    names = [token.token for token in tokens if token.kind is Token.Kind.NAME]
    validate_columns(
        [*(aliases.get(name, name) for name in names if name != "."), *groups], columns
    )

    def restore_expression(factor: Factor) -> str:
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return aliases.get(factor.expr, factor.expr)
        return restore_names(factor.expr, aliases)

    response = [restore_expression(term[0]) for term in left]
    excluded, alias_by_name = {*response, *reserved, *groups}, {v: k for k, v in aliases.items()}
    dot_columns = [alias_by_name.get(name, name) for name in columns if name not in excluded]
    with _explain_syntax_errors(formula):
        _, right = _parse_sides(code, dot_columns, formula)
    if any(p.eval_method is Factor.EvalMethod.LITERAL and p.expr != "1" for t in right for p in t):
        raise ValueError(f"The formula {formula!r} scales a term. Write I(2 * x) for 2:x.")
    terms = [
        tuple(restore_expression(p) for p in term if p.eval_method is not Factor.EvalMethod.LITERAL)
        for term in right
    ]
    return ParsedFormula(response, tuple(filter(None, terms)), groups)


def sort_terms(terms: Sequence[Term], keeps_trailing_terms: bool) -> tuple[Term, ...]:
    """Sort terms by degree, apart from any that follow the last interaction and are to be kept."""
    end = len(terms)
    while keeps_trailing_terms and end and len(terms[end - 1]) == 1:
        end -= 1
    return (*sorted(terms[:end], key=len), *terms[end:])


def parse_expression(expression: str) -> tuple[ast.Expression, dict[str, str]]:
    """Return an expression's syntax tree, and the names behind the aliases of its backquotes."""
    code, aliases = replace_names(expression)
    return ast.parse(code, mode="eval"), aliases


def find_variable_nodes(
    tree: ast.AST, aliases: dict[str, str], columns: Collection[str]
) -> dict[ast.Name, str]:
    """Map each node that reads a variable to its name. In C(C), only the second C is one."""
    excluded: set[ast.AST] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("C") as function, [_, *options], keywords):
                options += [keyword.value for keyword in keywords]
                names = [option for option in options if isinstance(option, ast.Name)]
                excluded |= {function, *(name for name in names if name.id in _CONTRASTS)}
            case ast.Call(function):
                excluded.add(function)
            case ast.Attribute(ast.Name(name) as owner, member):
                if name in _NAMESPACES and hasattr(_NAMESPACES[name], member):
                    excluded.add(owner)
    return {
        node: name
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and node not in excluded
        if (name := aliases.get(node.id, node.id)) in columns or name not in _GLOBALS
    }


def find_variables(expression: str, columns: Collection[str]) -> list[str]:
    """Return the `columns` that `expression` reads, and raise ValueError for other variables."""
    if expression in columns:
        return [expression]
    names = list(find_variable_nodes(*parse_expression(expression), columns).values())
    if not all(name in columns for name in names):
        validate_columns(names, columns)
    if not names:
        raise ValueError(
            f"The term {expression!r} uses no column. Put non-identifiers in backquotes."
        )
    return names


def find_marked_factors(expression: str) -> Iterator[tuple[str, Any]]:
    """Yield each variable that the expression wraps in C(), with the levels listed there."""
    tree, aliases = parse_expression(expression)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("C"), [ast.Name(name), *options], keywords):
                lists = [*(word.value for word in keywords if word.arg == "levels"), *options[1:]]
                is_literal = lists and isinstance(lists[0], ast.List | ast.Tuple)
                yield aliases.get(name, name), ast.literal_eval(lists[0]) if is_literal else None


def _validate_operators(tokens: list[Token], aliases: dict[str, str]) -> None:
    """Raise ValueError for x^2 and 2:x, where the formula's operators would leave x unchanged."""
    texts = ["", *(token.token for token in tokens), ""]
    for token, before, after in zip(tokens, texts, texts[2:], strict=False):
        if token.token in _POWERS and before not in (")", "."):
            operand = restore_names(before, aliases)
            raise ValueError(
                f"In a formula, {token.token} crosses terms and leaves {operand!r} unchanged. "
                f"For a power, write I({operand}**2)."
            )
        is_number = token.kind is Token.Kind.VALUE and token.token not in ("1", ".")
        if is_number and before not in _POWERS and {before, after} & {":", "*", "/"}:
            raise ValueError(
                f"The formula multiplies a term by {token.token}, but its operators only cross "
                f"terms. To scale a number, write I({token.token} * x); to name a column, use "
                "backquotes."
            )


def _split_groups(code: str, aliases: dict[str, str]) -> tuple[str, list[str]]:
    """Return the formula with a 1 for each random intercept, and the columns that those name."""
    tokens, groups, open_indices, spans = list(tokenize(code)), [], [], []
    for index, token in enumerate(tokens):
        if token.token == "(":
            open_indices.append(index)
        elif token.token == ")" and open_indices:
            start = open_indices.pop()
            inner = tokens[start + 1 : index]
            if not any(part.kind is Token.Kind.OPERATOR and "|" in part.token for part in inner):
                continue
            span = slice(tokens[start].source_start, token.source_end + 1)
            text = " ".join(restore_names(code[span], aliases).split())
            if [part.token for part in inner[:-1]] != ["1", "|"] or (
                inner[-1].kind is not Token.Kind.NAME
            ):
                raise ValueError(f"Of random effects only (1 | column) is supported, not {text!r}.")
            before, after = code[: span.start].rstrip(), code[span.stop :].lstrip()
            if open_indices or "~" not in before or before[-1] not in "~+" or after[:1] not in "+-":
                name = quote_name(aliases.get(inner[-1].token, inner[-1].token))
                raise ValueError(
                    f"The random intercept {text} must be a separate term, as in "
                    f"'y ~ x + (1 | {name})'. It cannot be crossed, nested or subtracted."
                )
            groups.append(aliases.get(inner[-1].token, inner[-1].token))
            spans.append(span)
    for span in reversed(spans):
        code = f"{code[: span.start]}1{code[span.stop :]}"
    return code, list(dict.fromkeys(groups))


@contextmanager
def _explain_syntax_errors(formula: str) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"Cannot read the formula {formula!r}: {reason} Write it {_EXAMPLES}, with backquotes "
            "around names that hold spaces or symbols, or are Python keywords."
        ) from error


def _parse_sides(
    code: str, dot_columns: Sequence[str], formula: str
) -> tuple[list[Sequence[Factor]], ...]:
    context = {
        "__formulaic_variables_available__": dot_columns,
        "__formulaic_variables_used_lhs__": [],
    }
    parsed = DefaultFormulaParser(include_intercept=False).get_terms(code, context=context)
    sides = [getattr(parsed, side, ()) for side in ("lhs", "rhs")]
    if not sides[0] or any(isinstance(side, tuple) for side in sides):
        raise ValueError(
            f"The formula {formula!r} needs a response, one ~ and no | outside a random intercept "
            f"(1 | group), {_EXAMPLES}."
        )
    return tuple([term.factors for term in side] for side in sides)
