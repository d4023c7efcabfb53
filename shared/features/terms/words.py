from typing import Literal, Self

import pyarrow as pa

from thalweg.shared.features.bag import BagTerm
from thalweg.shared.features.expressions import Bag, TextColumn
from thalweg.shared.features.term import ColumnRole


class Words(BagTerm):
    """Text, as a 0/1 for each word."""

    kind: Literal["words"] = "words"
    key_type = pa.string()

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        return [cls(name=role.name, column=role.name)] if role.use == "text" else []

    @property
    def value(self) -> Bag:
        return TextColumn(self.column)

    def key_name(self, key: str) -> str:
        return f"{self.name}[{key}]"
