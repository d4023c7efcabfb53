from typing import Literal, Self

import pyarrow as pa

from thalweg.shared.features.bag import BagTerm
from thalweg.shared.features.expressions import Bag, SparseColumn
from thalweg.shared.features.term import ColumnRole


class Sparse(BagTerm):
    """The rows of a sparse matrix, as in a LIBSVM file. Coefficients are named by their index."""

    kind: Literal["sparse"] = "sparse"
    key_type = pa.int64()

    @classmethod
    def for_column(cls, role: ColumnRole) -> list[Self]:
        return [cls(name=role.name, column=role.name)] if role.use == "sparse" else []

    @property
    def value(self) -> Bag:
        return SparseColumn(self.column)

    def key_name(self, key: int) -> str:
        return str(key)
