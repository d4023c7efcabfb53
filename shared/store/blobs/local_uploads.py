"""An upload that is only a link to a file that a client has lent."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from thalweg.shared import local_files
from thalweg.shared.errors import Conflict, Invalid
from thalweg.shared.store.store import Store

_STAMP = "stamp"


def borrow(store: Store, loan: str, folder: str) -> None:
    settings = store.settings
    is_one_machine = not (settings.database_url or settings.storage_url)
    if not (is_one_machine and (lent := local_files.lent_file(settings.home, loan))):
        raise Conflict("cannot_borrow", "The service cannot read that file where it is. Send it as the body.")
    with store.blobs.writing(f"{folder}/{_STAMP}") as stamp:  # which syncs the link too
        store.blobs.path(f"{folder}/file").symlink_to(lent[0])
        stamp.write(lent[1].encode())


@contextlib.contextmanager
def unchanged(upload: Path) -> Iterator[None]:
    """Fails if the upload is borrowed, and is no longer as it was lent. That explains any other failure."""

    def check() -> None:
        with contextlib.suppress(OSError):
            if not upload.is_symlink() or local_files.stamp_of(upload) == upload.with_name(_STAMP).read_text():
                return
        raise Invalid("file_changed", "The file was changed or removed while it was being read. Send it again.")

    check()
    try:
        yield
    finally:
        check()
