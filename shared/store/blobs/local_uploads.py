"""An upload that is only a link to a client's file. local_files.py describes the client's side."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from thalweg.shared import local_files
from thalweg.shared.errors import Conflict, Invalid
from thalweg.shared.store.store import Store

_STAMP = "stamp"


def adopt(store: Store, link: str, folder: str) -> None:
    """Make the file behind a client's link the upload in `folder`."""
    settings = store.settings
    is_one_machine = not (settings.database_url or settings.storage_url)
    if not (is_one_machine and (found := local_files.linked_file(settings.home, link))):
        raise Conflict("cannot_borrow", "The service cannot read that file where it is. Send it as the body.")
    with store.blobs.writing(f"{folder}/{_STAMP}") as stamp:  # This syncs the link too.
        store.blobs.path(f"{folder}/file").symlink_to(found[0])
        stamp.write(found[1].encode())


@contextlib.contextmanager
def unchanged(upload: Path) -> Iterator[None]:
    """Raise if a linked file changes before or during the block. This error replaces any that the change caused."""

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
