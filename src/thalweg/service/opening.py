import os

from thalweg.shared.settings import Settings
from thalweg.shared.store.stores import Store


def open_store(settings: Settings) -> Store:
    """For a process of the service. All that it writes is private, even in a home folder that was there before."""
    os.umask(0o077)
    return Store(settings)
