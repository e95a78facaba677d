"""Recognise labels that denote a missing value or a non-answer, such as "n.a." or 99."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress, takewhile
from typing import Literal

import numpy as np
import pandas as pd

from ordmix.data import labels
from ordmix.data.labels import Label
from ordmix.data.messages import format_rows, format_values, warn

_PLACEHOLDER = re.compile(r"([-?._/*‐‒–—−])\1*")
_MARKER = re.compile(
    r"[(<\[]?(n[./] ?[adk]\.?|k\. ?a\.|na|nan|nat|null|\\n|blank(?=\)))[)>\]]?"
    r"|#(n/a|na|nv|null!|value!|ref!|div/0!|num!|name\?)"
)
_NON_ANSWER = re.compile(
    r"(do ?not|don ?t|can ?not|can ?t|did ?not|didn ?t|does ?not|doesn ?t|unable to) "
    r"(know|say|choose|recall|remember|answer|judge|rate|wish|want to (say|answer)).*"
    r"|(prefer(s|red)?|rather|would rather) not.*|declined? to .*|refus(ed|al)( to .*)?|declined"
    r"|no (answer|response|reply|opinion|data)( given| provided)?|non ?response|unanswered|skipped"
    r"|missing( data| value)?|unknown"
    r"|not (applicable|answered|ascertained|asked|available|known|recorded|reported|stated|sure)"
    r"|inapplicable|does ?(not|n ?t) apply|unsure|dk|rf|ref|iap|niu"
)
_PREFIX = re.compile(r"^(\W*\d+\W+(?=\w))?(i(['’][md]| am)? )?")
_NEGATION = re.compile(r"(no |not |non ?|un)(\w+)")
_OPPOSITES = {
    "declined": r"\b(improv|increas|grew|grown|rose|risen|better)",
    **dict.fromkeys(["no response", "non response", "nonresponse"], r"\bpartial"),
}
_UNORDERED_OPTION = re.compile(r"other\b.*|none of the(se| above)")
# Words that equal a marker in lower case: sodium, and two given names.
_NON_MARKER_WORDS = {"Na", "Nan", "Nat", "nat", "NAT"}
_REGION = re.compile(r"eu|emea|apac|apj|latam|anz|mena|asia|europe")
_NON_ANSWER_CODE = re.compile(r"-?(9+[4-9]|([5-8])\2+|8+9)|-(\d|100)|[789]")
# With this many individuals at a code, a skipped value next to it is unlikely to be random.
_MIN_CODE_COUNT = 5


def find_missing_markers(unique_labels: Sequence[Label]) -> list[Label]:
    """Return the labels in `unique_labels` that denote a missing value."""
    texts = {
        label: labels.normalize_text(label) for label in unique_labels if isinstance(label, str)
    }
    placeholders = [label for label, text in texts.items() if _PLACEHOLDER.fullmatch(text)]
    markers = [
        label
        for label, text in texts.items()
        if _MARKER.fullmatch(text) and label not in _NON_MARKER_WORDS
    ]
    others = [text for label, text in texts.items() if label not in {*placeholders, *markers}]
    # "-" is a level beside "+", "*" beside "**", and "NA" beside "EU".
    if len(placeholders) == len(unique_labels) or any(
        not re.search(r"\w", text) for text in others
    ):
        placeholders = [label for label in placeholders if "?" in texts[label]]
    are_codes = others and all(len(text) == 2 and text.isalpha() for text in others)
    if are_codes or any(map(_REGION.fullmatch, others)):
        markers = [label for label in markers if texts[label] != "na"]
    return [*placeholders, *markers]


def check_missing_markers(
    column: pd.Series, remedy: str, *, frequent: Literal["raise", "warn", "allow"] = "raise"
) -> None:
    """Raise ValueError for labels in `column` that denote a missing value.

    `frequent` is the action for markers in over 5% of the rows, which can be fitted as a level.
    """
    codes, unique_labels = labels.factorize_labels(column)
    row_counts = dict(zip(unique_labels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    markers = find_missing_markers(unique_labels)
    limit = np.inf if frequent == "raise" else max(1, len(column) / 20)
    rejected = [label for label in markers if row_counts[label] <= limit]
    if reported := rejected or (markers if frequent == "warn" else []):
        is_marker = np.isin(codes, [unique_labels.index(marker) for marker in reported])
        message = (
            f"{column.name!r} has {format_values(reported)} in "
            f"{format_rows(column.index[is_marker])}, which probably means a missing value. Set it "
            "to missing, as with na_values= when reading the file or, if it is a real label, "
            f"{remedy}."
        )
        if rejected:
            raise ValueError(message)
        warn(f"{message} It is fitted as a level.")


def select_answers(name: str, levels: Sequence[Label], totals: np.ndarray) -> np.ndarray:
    """Return a mask of the `levels` that are answers. Raise ValueError for observed non-answers.

    `totals` is the number of individuals at each level.
    """
    values = [labels.normalize_label(level) for level in levels]
    if all(isinstance(value, Decimal) for value in values):
        is_non_answer = _find_non_answer_codes(np.array(values, dtype=float), totals)
    else:
        is_non_answer = _find_non_answer_labels(levels)
    if (~is_non_answer).sum() < 2:
        return np.ones(len(levels), dtype=bool)
    if observed := list(compress(levels, is_non_answer & (totals > 0))):
        raise ValueError(
            f"The response {name!r} has {format_values(observed)}, which probably marks a "
            "non-answer, but would rank as an extreme level. Set those responses to missing and "
            "pass missing='drop' or, if they are real levels, list all the levels in levels=."
        )
    return ~is_non_answer


def _find_non_answer_labels(levels: Sequence[Label]) -> np.ndarray:
    """Mark non-answers at either end. Between two answers, "Not sure" is a midpoint."""
    markers, texts = find_missing_markers(levels), [labels.normalize_text(x) for x in levels]
    is_candidate = np.array([level in markers or _is_non_answer(level) for level in levels])
    answers = " ".join(compress(texts, ~is_candidate))
    is_candidate &= [not _is_scale_end(text, answers) for text in texts]
    # A last option such as "Other" does not make the non-answer before it a midpoint.
    is_off_scale = is_candidate | [bool(_UNORDERED_OPTION.fullmatch(text)) for text in texts]
    start, end = (len(list(takewhile(bool, flags))) for flags in (is_candidate, is_off_scale[::-1]))
    indices = np.arange(len(levels))
    return is_candidate & ((indices < start) | (indices >= len(levels) - end))


def _is_scale_end(text: str, answers: str) -> bool:
    """Return whether `text` opposes the `answers`, as "no response" does "partial response"."""
    phrase = " ".join(re.findall(r"[^\W_]+", _PREFIX.sub("", text)))
    if (negation := _NEGATION.fullmatch(phrase)) and re.search(rf"\b{negation[2]}\b", answers):
        return True
    return phrase in _OPPOSITES and bool(re.search(_OPPOSITES[phrase], answers))


def _is_non_answer(level: Label) -> bool:
    text = labels.normalize_text(level)
    if isinstance(value := labels.normalize_label(level), Decimal):
        # Stata leaves a value without a label as a number among the labelled ones.
        return abs(value) > 9 and _is_code(float(value))
    alternatives = re.split(r"/|,| or ", _PREFIX.sub("", text))
    phrases = (" ".join(re.findall(r"[^\W_]+", part)) for part in alternatives)
    return any(_NON_ANSWER.fullmatch(phrase) for phrase in phrases)


def _is_code(value: float) -> bool:
    return value.is_integer() and bool(_NON_ANSWER_CODE.fullmatch(str(int(value))))


def _find_non_answer_codes(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Mark conventional codes that a gap separates from the scale of answers."""
    order = np.argsort(values)
    ascending, totals = values[order], totals[order]
    is_code = [_is_code(value) for value in ascending.tolist()]
    negative_count = len(list(takewhile(bool, (ascending < 0) & is_code)))
    positive_count = len(list(takewhile(bool, ((ascending > 0) & is_code)[::-1])))
    # The narrowest scale comes first, so that 8 and 9 are both codes beside 1 to 5.
    for start in range(negative_count, -1, -1):
        for end in range(len(values) - positive_count, len(values) + 1):
            scale, below, above = ascending[start:end], ascending[:start], ascending[end:]
            if len(scale) < 2 or len(scale) == len(values):
                continue
            is_low_detached = _is_detached(below[::-1], scale, totals[:start].sum())
            if is_low_detached and _is_detached(above, scale, totals[end:].sum()):
                return (values < scale[0]) | (values > scale[-1])
    return np.zeros(len(values), dtype=bool)


def _is_detached(codes: np.ndarray, scale: np.ndarray, total: float) -> bool:
    """Return whether the `codes` on one side of `scale`, nearest first, are separate from it."""
    if len(codes) == 0:
        return True
    step = np.diff(scale).max()
    gap = np.abs(codes[0] - scale).min() / step
    if abs(codes[0]) > 9:
        return bool(gap > 3)
    if step != 1 or gap < 2 or codes[-1] == 7:
        return False  # 1, 3, 9 and a 1 to 7 scale without a 6 are answers
    if codes[0] < 0:
        return bool(gap > 3 or scale[-1] > 1 - codes[-1])  # not -2, -1, 1, 2
    # Counts from 0 often have a gap before a last value of 8.
    return bool(gap > 3 or (total >= _MIN_CODE_COUNT and (codes[-1] == 9 or scale[0] == 1)))
