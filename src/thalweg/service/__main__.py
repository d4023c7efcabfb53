"""Processes that Thalweg starts for itself, without the CLI's imports: `transient PORT`, or `worker ID [quiet]`."""

import sys

from thalweg.service import process
from thalweg.shared.errors import ThalwegError

process.hide("rich")  # from structlog
try:
    if sys.argv[1] == "worker":
        from thalweg.service.work import work_supervised

        work_supervised(sys.argv[2], quiet="quiet" in sys.argv)
    else:
        from thalweg.service.serve import serve

        serve("127.0.0.1", int(sys.argv[2]), workers=2, transient=True)
except ThalwegError as error:
    sys.exit(error.message)
