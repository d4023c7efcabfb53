"""How numbers, times and missing values are written in text."""

MISSING_WORDS = frozenset({"", "na", "nan", "null", "n/a", "#n/a", "none", "?", "."})
_SPACES_AND_APOSTROPHES = " '\u2019\u00a0\u202f"
UNITS = "[ \u00a0\u202f]?[$€£¥%][ \u00a0\u202f]?"
ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"
EXACT_INTEGER_LIMIT = 2**53  # A float64 holds every whole number below this exactly.


def number_pattern(decimal: str) -> str:
    """Return a regular expression for a number with this decimal mark and optional thousands separators."""
    grouped = rf"[1-9]\d{{0,2}}([{group_marks(decimal)}]\d{{3}})+"
    return rf"^[+-]?(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def group_marks(decimal: str) -> str:
    """Return the characters that can separate thousands when `decimal` is the decimal mark."""
    return _SPACES_AND_APOSTROPHES + ("," if decimal == "." else ".")
