"""One file for each loss. To add one, see docs/extending.md."""

from thalweg.shared.learn.family import Family
from thalweg.shared.registry import Registry
from thalweg.shared.spec.losses import LOSSES

FAMILIES = Registry[Family](__name__, LOSSES, instances=True)
