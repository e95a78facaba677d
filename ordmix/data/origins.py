"""Find the numbers that can be measured from their mean without changing the model.

The product x·z changes with the origins of x and z, and no scaling afterwards undoes that.
(x − a)·z is x·z − a·z, so where the formula has z too, moving x's origin keeps the same model.
"""

import re
from collections.abc import Sequence

from ordmix.data.formula import Term

_BASE = r"(\w+|`(?:[^`]|``)+`|[\w.]+\([^()]*\))"
_POWER = re.compile(rf"I\({_BASE} \*\* ([2-9])\)|{_BASE} \*\* ([2-9])")


def parse_power(expression: str) -> tuple[str, int]:
    """Split `I(x ** 2)` into x and 2. Any other expression is its own first power."""
    if not (match := _POWER.fullmatch(expression)):
        return expression, 1
    base, exponent = filter(None, match.groups())
    return base[1:-1].replace("``", "`") if base.startswith("`") else base, int(exponent)


def find_centerable_expressions(terms: Sequence[Term]) -> set[str]:
    """Return the expressions in products and powers whose lower-order terms are all present."""
    monomials = {frozenset(parse_power(part) for part in term) for term in [(), *terms]}
    expressions = {expression for term in terms for expression in term}
    compound, excluded = set(), set()
    for monomial in monomials:
        for base, exponent in monomial:
            other_factors = monomial - {(base, exponent)}
            lower = other_factors | {(base, exponent - 1)} if exponent > 1 else other_factors
            if other_factors or exponent > 1:
                compound.add(base)
            if lower not in monomials or base in dict(other_factors):
                excluded.add(base)
    return (compound - excluded) & expressions
