"""Keep users' text as text, in a terminal, a spreadsheet and JSON."""

import json
import math
import re
from typing import Any

_UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


def printable(text: str) -> str:
    """Return text with escapes for bytes that are not UTF-8, and for what commands a terminal."""
    return _UNPRINTABLE.sub(_escape, text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def spreadsheet_cell(value: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA_START.match(value) else value
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    return value


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_text(value: Any) -> str:
    """Return one line of JSON that is valid UTF-8, and safe in a terminal."""
    text = _encode_json(value)
    return text if text.isprintable() else _UNPRINTABLE.sub(_json_escape, text)


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code & 0xFF:02x}" if code < 0x100 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


def _json_escape(found: re.Match[str]) -> str:
    # Strict parsers refuse a lone surrogate, so it shows as in the tables.
    is_surrogate = "\ud800" <= found[0] <= "\udfff"
    return f"\\{_escape(found)}" if is_surrogate else f"\\u{ord(found[0]):04x}"
