"""Keeps decoded data in memory while it is small, and in a temporary file when it is large."""

import os
import tempfile
import threading
import weakref

from lingvo_lite.common.errors import UserError


class Spool:
    """Bytes that are appended once, and then read in any order and from any thread."""

    def __init__(self, most_bytes_in_memory: int) -> None:
        # /tmp is often held in memory itself, and /var/tmp is not.
        may_choose = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
        self._folder = "/var/tmp" if may_choose else tempfile.gettempdir()
        self._file = tempfile.SpooledTemporaryFile(most_bytes_in_memory, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def append(self, content: bytes) -> int:
        """Returns the offset at which `content` is kept."""
        try:
            with self._lock:
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(content)
                self._file.flush()
        except OSError as error:
            raise UserError(
                f"Cannot keep the decoded examples in '{self._folder}': {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None
        return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)
