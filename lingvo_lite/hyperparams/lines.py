"""Splits Params text into `key : value` entries."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from lingvo_lite.common import errors
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams import keys

MAX_CHARACTERS = 4_000_000
_KEY = re.compile(rf"((?:\[(?:{keys.QUOTED})\]|[^:\n])*):[ \t]*")
_STRING = re.compile(keys.QUOTED, re.DOTALL)


class Entry(NamedTuple):
    line: int
    key: str
    text: str

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this entry's line number in front of any error about the input."""
        try:
            yield
        except ValueError as error:
            if errors.is_bug(error):
                raise
            kind = keys.UnknownKeyError if isinstance(error, AttributeError) else UserError
            raise kind(f"line {self.line}, {self.key:.80}: {error}") from None


def split(text: str) -> list[Entry]:
    """Returns the entries of `text`. Of repeated keys, the last one counts."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"Params text of {len(text):,} characters is over {MAX_CHARACTERS:,}.")
    text = text.removeprefix("\ufeff") + "\n"
    entries, position, line = {}, 0, 1
    while position < len(text):
        end = text.index("\n", position)
        content = text[position:end].strip()
        if content and not content.startswith("#"):
            key = _KEY.match(text, position, end) if ":" in content else None
            if not key:
                raise UserError(f"line {line}: {content!r:.80} has no ':'. Write `key : value`.")
            entry = Entry(line, key[1].strip(), text[key.end() : end].strip())
            if entry.text.startswith(("'", '"')):
                with entry.blamed():
                    quoted, end = _quoted_value(text, text.index(entry.text[0], key.end()))
                entry = entry._replace(text=quoted)
            entries[entry.key] = entry
        line += text.count("\n", position, end + 1)
        position = end + 1
    return list(entries.values())


def _quoted_value(text: str, start: int) -> tuple[str, int]:
    """Returns the string that opens at `start`, quotes included, and where its last line ends."""
    match = _STRING.match(text, start)
    if not match:
        raise UserError(f"the quote {text[start]} is never closed.")
    end = text.index("\n", match.end())
    rest = text[match.end() : end]
    if rest.strip():
        raise UserError(
            f"{rest.strip()!r:.80} follows the closing quote. Close the string at the end of a "
            "line, put a backslash before quotes inside it, and give comments their own line."
        )
    # The string's line breaks are the file's own if the file ends its lines in CRLF.
    return match[0].replace("\r\n", "\n") if rest.endswith("\r") else match[0], end
