"""How numbers, times and missing values are spelled in text."""

MISSING_WORDS = frozenset({"", "na", "nan", "null", "n/a", "#n/a", "none", "?"})
_SPACES = " '\u2019\u00a0\u202f"
UNITS = "[ \u00a0\u202f]?[$€£¥%][ \u00a0\u202f]?"
ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps with its thousands set apart."""
    grouped = rf"[1-9]\d{{0,2}}([{group_marks(decimal)}]\d{{3}})+"
    return rf"^[+-]?(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def group_marks(decimal: str) -> str:
    return _SPACES + ("," if decimal == "." else ".")
