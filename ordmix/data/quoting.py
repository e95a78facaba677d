"""Replace column names in a formula by identifiers that every parser accepts, and restore them."""

import keyword
import re
import unicodedata
from collections.abc import Collection

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(rf"{_STRING}|`(?P<quoted>(?:[^`]|``)+)`|(?<![\w.])(?P<bare>[^\W\d][\w.]*)")


def is_identifier(name: str) -> bool:
    """Return whether Python parses `name` unchanged. It would normalise "µg" to another name."""
    is_normalized = unicodedata.is_normalized("NFKC", name)
    return name.isidentifier() and is_normalized and not keyword.iskeyword(name)


def quote_name(name: str) -> str:
    """Return `name` as a formula must spell it: in backquotes unless it is an identifier."""
    return name if is_identifier(name) else f"`{name.replace('`', '``')}`"


def escape_brackets(code: str) -> str:
    """Escape the brackets in string literals such as '(0, 5]', which formulaic would count."""

    def escape_token(match: re.Match[str]) -> str:
        is_raw = code[: match.start()].endswith(("r", "R"))
        if match["quoted"] or match["bare"] or is_raw:
            return match[0]
        return re.sub(r"[][(){}`]", lambda char: f"\\x{ord(char[0]):02x}", match[0])

    return _TOKEN.sub(escape_token, code)


def replace_names(code: str, columns: Collection[str] = ()) -> tuple[str, dict[str, str]]:
    """Return `code` with an alias for each backquoted name, and the name of each alias.

    A bare name in `columns` that is no identifier, such as Sepal.Length, gets an alias too.
    """
    reserved = {match["bare"] or match["quoted"] for match in _TOKEN.finditer(code)}
    aliases: dict[str, str] = {}

    def replace_token(match: re.Match[str]) -> str:
        if match["quoted"]:
            name = match["quoted"].replace("``", "`")
        else:
            name, is_called = match["bare"], code.startswith("(", match.end())
            if not name or name not in columns or is_called or keyword.iskeyword(name):
                return match[0]
        if name not in aliases:
            aliases[name] = _create_alias(name, reserved, columns)
            reserved.add(aliases[name])
        return f" {aliases[name]} " if match["quoted"] else aliases[name]

    return _TOKEN.sub(replace_token, code).strip(), {alias: name for name, alias in aliases.items()}


def restore_names(code: str, aliases: dict[str, str]) -> str:
    """Undo `replace_names` in Python code."""

    def restore_token(match: re.Match[str]) -> str:
        root, dot, attributes = (match["bare"] or "").partition(".")
        return quote_name(aliases[root]) + dot + attributes if root in aliases else match[0]

    return _TOKEN.sub(restore_token, code)


def _create_alias(name: str, reserved: Collection[str], columns: Collection[str]) -> str:
    if is_identifier(name):
        return name
    # Saved fits key their knots by code that has these aliases.
    normalized = unicodedata.normalize("NFKC", name)
    alias = "".join(c if re.match(r"\w", c) and f"_{c}".isidentifier() else "_" for c in normalized)
    alias = alias if alias[0].isidentifier() else f"_{alias}"
    while alias in reserved or alias in columns or keyword.iskeyword(alias):
        alias += "_"
    return alias
