"""A registry of classes that each live in a file of their own."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Maps the name `some_kind` to the class `SomeKind` in the package's file `some_kind.py`.

    A file is imported on first use, so a process pays only for the kinds that it meets.
    """

    def __init__(self, package: str, names: Iterable[str], *, instances: bool = False) -> None:
        """With `instances`, the entries are one instance of each class, not the classes themselves."""
        self._package, self._names, self._instances = package, list(names), instances
        self._loaded: dict[str, Entry] = {}

    def __getitem__(self, name: str) -> Entry:
        if name not in self._loaded:
            if name not in self._names:  # a name can come from an imported model, so it must not pick any module
                raise KeyError(name)
            found = getattr(importlib.import_module(f"{self._package}.{name}"), name.title().replace("_", ""))
            self._loaded.setdefault(name, found() if self._instances else found)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
