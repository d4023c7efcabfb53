"""Each family's loss, compiled. Kernels call it through a pointer, so they compile once for all losses."""

import numba

from thalweg.shared.learn.families import FAMILIES
from thalweg.shared.learn.kernels.compiling import REAL, VECTOR, Formulas, given

BLOCK_LOSS = numba.void(given(REAL), given(REAL), REAL, REAL, VECTOR, VECTOR, VECTOR)
COMPILED_LOSSES = Formulas(BLOCK_LOSS, {name: family.loss for name, family in FAMILIES.items()})
