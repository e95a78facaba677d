"""Validate that a fit's response is ordered from the most adverse outcome to the normal one."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from ordmix.data import Dataset
from ordmix.data.labels import Label
from ordmix.data.messages import format_values

type Role = Literal["death", "malformation", "adverse", "normal", "live", "total"]

# The first pattern that matches a word of the name decides, so "n_live_malformed" is no total.
_ROLE_PATTERNS: dict[Role, str] = {
    "death": r"dead|deaths?|died|killed|lethal\w*|mortality|resor[bp]\w*|nonlive|nonviable",
    "malformation": r"malf\w*|abnormal\w*|anomal\w*|defect\w*|deform\w*",
    "adverse": r"affected|adverse|incidence|cases|events|responders",
    "normal": r"normals?|healthy|none|(un|non)(affected|malformed)",
    "live": r"a?live|living|viable|surviv\w*",
}
_NEGATED_ROLES: dict[Role, Role] = {"normal": "adverse", "live": "death", "death": "live"}
_TOTAL_PATTERN = (
    r"n|num|number|totals?|tot|size|litsz|impl\w*|trials|tested|examined|exposed|dosed|treated"
    r"|(at)?risk|denom\w*|animals|subjects|rats|mice"
)
_NEGATIONS = {"no", "not", "non", "without", "free"}
_SEVERITY_RANKS: dict[Role | None, int] = {"death": 0, "normal": 2, "live": 2}
_COUNT_FORMULAS = "'affected + normal ~ dose' or 'dead + malformed + normal ~ dose'"
_MAX_CODE_SPAN = 10
_MAX_TREND_Z_SCORE = 2.0


def infer_roles(levels: Sequence[Label]) -> list[Role | None]:
    """Return the outcome that each level's name denotes, or None if the name does not show it."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(level)) for level in levels)
    names = [re.findall(r"[a-z]+", text.casefold()) for text in spaced]
    # "no" abbreviates "number" if it starts every name, as in "no_dead" and "no_normal".
    if all(words[:1] == ["no"] for words in names):
        names = [words[1:] for words in names]
    return [_infer_role(words, names) for words in names]


def _infer_role(words: list[str], names: list[list[str]]) -> Role | None:
    subject = [word for word in words if word not in _NEGATIONS]
    is_negated = subject != words
    for role, pattern in _ROLE_PATTERNS.items():
        # A count's name may have the prefix "n", as in "ndead".
        if any(re.fullmatch(f"(n|num)?({pattern})", word) for word in subject):
            if "no" in words and subject not in names:
                return None  # a negation in "no_defect", or a number in "no_dead"
            return _NEGATED_ROLES.get(role, "normal") if is_negated else role
    if is_negated:
        return None
    if any(re.fullmatch(f"n?({_TOTAL_PATTERN})", word) for word in words):
        return "total"
    return "live" if words in (["fetuses"], ["foetuses"], ["pups"]) else None


def validate_response(data: Dataset, doses: np.ndarray | None = None) -> None:
    """Raise ValueError unless the levels are exclusive outcomes, the most adverse first.

    Count columns are validated by their names only, as any counts can be valid data. Labels whose
    names do not show the direction are also checked against the `doses` of the fitted rows.
    """
    roles = infer_roles(data.levels)
    has_labels = data.single and data.response != " + ".join(map(str, data.levels))
    if has_labels:
        _validate_discrete_levels(data)
    else:
        _validate_no_totals(data, roles)
    _validate_role_order(data, roles, has_labels)
    if has_labels and doses is not None and not (roles[0] or roles[-1]):
        _validate_direction(data, doses)


def _validate_discrete_levels(data: Dataset) -> None:
    if any(isinstance(level, str) for level in data.levels):
        return
    values = np.sort(np.array(data.levels, float))
    is_irregular = np.ptp(values) > _MAX_CODE_SPAN and np.ptp(np.diff(values)) > 0
    if is_irregular or (values % 1).any():
        raise ValueError(
            f"The response {data.response!r} holds proportions or counts, and each of its values "
            f"was fitted as a level: {format_values(data.levels)}. Give a column with the number "
            f"of animals for each outcome, and fit {_COUNT_FORMULAS}."
        )


def _validate_no_totals(data: Dataset, roles: list[Role | None]) -> None:
    for level, role, counts in zip(data.levels, roles, data.counts.T, strict=True):
        if role == "total":
            subsets = data.counts
        elif role == "live" and "malformation" in roles:
            subsets = data.counts[:, [other == "malformation" for other in roles]]
        else:
            continue
        if (counts[:, None] >= subsets).all():
            raise ValueError(
                f"The column {level!r} looks like a total that includes animals of other columns, "
                f"but each animal must be counted once. Subtract them from {level!r}, name the "
                f"remainder 'normal', and fit {_COUNT_FORMULAS}."
            )


def _validate_role_order(data: Dataset, roles: list[Role | None], has_labels: bool) -> None:
    ranks = [_SEVERITY_RANKS.get(role, 1) for role in roles]
    if ranks.count(0) > 1:
        deaths = [level for level, rank in zip(data.levels, ranks, strict=True) if rank == 0]
        raise ValueError(
            f"{format_values(deaths)} all denote death, but only the lowest level counts as death. "
            "Merge them into one level."
        )
    is_last_adverse = roles[-1] in ("malformation", "adverse")
    if 0 in ranks[1:] or ranks[0] == 2 or ranks != sorted(ranks) or is_last_adverse:
        # An unrecognised name follows the adverse ones, since it may be the normal level. A scale
        # that starts at the normal level ascends in severity, so it is reversed.
        indices = np.arange(len(roles)) * (-1 if ranks[0] == 2 else 1)
        order = np.lexsort([indices, [role is None for role in roles], ranks])
        levels = [data.levels[index] for index in order]
        remedy = f"levels={levels}" if has_labels else f"'{' + '.join(map(str, levels))} ~ ...'"
        if roles[order[-1]] in ("malformation", "adverse"):
            remedy = f"the unaffected animals too, as in {_COUNT_FORMULAS}"
        raise ValueError(
            "The toxicity functions need the most adverse level first and the normal level last, "
            f"but the levels are {format_values(data.levels)}. Refit with {remedy}."
        )


def _validate_direction(data: Dataset, doses: np.ndarray) -> None:
    """Raise ValueError if the last level is rare at low `doses`, or increases with them."""
    weights, is_last = data.weights, data.counts[:, -1]
    is_low = doses <= np.quantile(doses, 0.25, weights=weights, method="inverted_cdf")
    low_counts = weights[is_low] @ data.counts[is_low]
    dose_ranks = pd.Series(doses).rank(method="dense")
    (dose_variance, covariance), (_, variance) = np.cov(
        dose_ranks, is_last, ddof=0, fweights=weights
    )
    # This is the Cochran-Armitage test for a trend.
    is_increasing = covariance > _MAX_TREND_Z_SCORE * np.sqrt(
        dose_variance * variance / weights.sum()
    )
    first, last = data.levels[0], data.levels[-1]
    # Descending numbers were declared, so the adverse level may be common in the control group.
    is_declared = not isinstance(first, str) and not isinstance(last, str) and first > last
    if is_increasing or (low_counts[-1] <= low_counts[0] and not is_declared):
        raise ValueError(
            f"Which level of {data.response!r} is adverse? The toxicity functions take the lowest "
            f"level, {first!r}, as the most adverse, but {last!r} "
            f"{'increases with the dose' if is_increasing else 'is the rarer at low doses'}. If "
            f"{last!r} is adverse, refit with levels={list(data.levels[::-1])}. If {first!r} is, "
            f"fit named columns of counts, as in {_COUNT_FORMULAS}."
        )
