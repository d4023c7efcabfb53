"""One file for each kind of model. To add one, see docs/extending.md."""

from thalweg.shared.learn.architecture import Architecture
from thalweg.shared.registry import Registry
from thalweg.shared.spec.architecture import MODEL_TYPES

ARCHITECTURES = Registry[Architecture](__name__, MODEL_TYPES, instances=True)
