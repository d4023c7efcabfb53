"""A model of release 0.1.0 finds its levels in cells that are now spelled in another way."""

import pyarrow as pa
import pytest

from tests.exports import level_model
from thalweg.shared.models.inline import predict_inline
from thalweg.shared.readers.nested import flattened


@pytest.mark.parametrize(
    ("level", "cells"),
    [
        ("1200", ["1,200"]),
        ("1.5", ["1,5"]),
        ("0.05", ["5%"]),
        ("2024-12-25 07:00:00", ["2024-12-25T08:00:00+01:00"]),
        ("Cafe\u0301", ["Caf\u00e9"]),
        ("b'north'", [b"north"]),
        ("{'left': 3, 'right': 6}", ["(3, 6]"]),
        ("{'a': 2}", [{"a": 2}]),
        ("1 day, 1:00:00", [90_000]),
        ("0.20000000298023224", pa.array([0.2], pa.float32())),
    ],
)
def test_an_earlier_spelling_of_a_level(level, cells):
    model = level_model({level: 7.0}, is_known=False, from_text=False)
    assert predict_inline(model, flattened(pa.record_batch({"x": cells}))).predictions == [7]
