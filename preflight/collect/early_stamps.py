"""Has another processor look at the files behind large cache entries, while the check starts up.

An import rests on thousands of files. A thread would not help, since a stat holds the GIL for most of its time.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence

from preflight.collect.children import stamp_files


class EarlyStamps:
    def __init__(self, entries: Sequence[tuple[str, str]] = ()) -> None:
        """`entries` are the paths of entries, each with the folder that its relative paths count from."""
        self._process: subprocess.Popen[bytes] | None = None
        self._entries, self._printed = entries, b""
        if entries and len(os.sched_getaffinity(0)) > 1:
            words = [sys.executable, "-I", "-S", stamp_files.__file__, *(word for entry in entries for word in entry)]
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
                )

    def confirms(self, entry: str, cwd: str, fingerprint: int) -> bool:
        """Whether the child has seen the entry's files with this fingerprint, and so unchanged.

        It never waits: the child may be held up by files that this check does not need.
        """
        if not (self._process and self._process.stdout and (entry, cwd) in self._entries):
            return False
        os.set_blocking(self._process.stdout.fileno(), False)
        self._printed += self._process.stdout.read(2**12) or b""
        return b"%d" % fingerprint in self._printed.split(b"\n")[:-1]

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdout:
            process.kill()
            process.stdout.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # On a stalled mount it does not die.
                process.wait(0.5)
