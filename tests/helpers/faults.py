"""Runs the real CLI in a child process that suffers a fault at a chosen file operation."""

import errno
import itertools
import os
import signal
import sys

import tailwh.ingest.job  # noqa: F401  (imported once, in the fork server)
from tailwh.cli import main
from tailwh.ingest.write import committer


def run_with_fault(arguments, fault, at, log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    committer.COMMIT_SECONDS = 0
    count = itertools.count()

    def faulty(operation):
        def call(*arguments, **options):
            number = next(count)
            if fault == "full" and number >= at and operation.__name__ == "fsync":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if fault in ("SIGKILL", "SIGINT") and number == at:
                os.kill(os.getpid(), getattr(signal, fault))
            return operation(*arguments, **options)

        return call

    os.fsync, os.replace, os.unlink = map(faulty, (os.fsync, os.replace, os.unlink))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["tailwh", *map(str, arguments)]
    main()
