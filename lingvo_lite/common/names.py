"""Makes names unique, and safe for a file."""

import re
from collections.abc import Iterable


class UniqueNames:
    """Hands out each name once, numbering the repeats."""

    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Returns a file name for each name, without a suffix. No two differ only in case."""
    unique, found = UniqueNames(), {}
    for name in names:
        stem = re.sub(r"[^\w.-]|^[.-]", "_", name.replace("/", "."), flags=re.ASCII)[:120]
        found[name] = stem + unique.claim(stem.lower())[len(stem) :]
    return found
