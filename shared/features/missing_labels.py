"""Which words in a target mean that it is missing. `None` and `NA` can also be the names of classes."""

import re
from collections.abc import Iterable

from thalweg.shared.readers.spelling import MISSING_WORDS

# Two answers that leave no room for a third.
_OPPOSITES = [
    {"no", "yes"},
    {"n", "y"},
    {"false", "true"},
    {"f", "t"},
    {"f", "m"},
    {"female", "male"},
    {"negative", "positive"},
    {"neg", "pos"},
    {"fail", "pass"},
    {"ko", "ok"},
    {"ng", "ok"},
    {"bad", "good"},
    {"ham", "spam"},
]
_REGIONS = {"eu", "apac", "apj", "emea", "latam", "mea", "mena", "anz"}


def missing_words(labels: Iterable[str]) -> set[str]:
    """Return the words, in lower case, that mean missing in a target with these labels."""
    spelled = {label.casefold(): label for label in labels}
    named = spelled.keys() - MISSING_WORDS
    if len(named) == 1 and len(spelled) == 2:  # of two values such as "NA" and "EU", neither means missing
        return set(MISSING_WORDS - spelled.keys())
    if named in _OPPOSITES or all(re.fullmatch(r"[-+.\de]*\d", key) for key in named):
        return set(MISSING_WORDS)
    # R writes NA for missing, so it is a class only among codes, where it is North America or Namibia.
    are_codes = bool(named & _REGIONS) or all(re.fullmatch("[A-Z]{2}", spelled[key]) for key in named)
    return set(MISSING_WORDS - ({"none", "na"} if are_codes else {"none"}))
