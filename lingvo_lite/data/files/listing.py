"""Lists the files below a folder, and says why each of the others is left out."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from lingvo_lite.common.errors import UserError

_SYSTEM_NAMES = ("__macosx", "@eadir", "desktop.ini", "thumbs.db")
_DEEPEST = 32


class Skipped(NamedTuple):
    """A file or folder that gives no example."""

    path: Path
    reason: str


class UnreadableError(UserError):
    """A file gives no example. A source skips and reports such a file, and goes on."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot use '{path}': {reason}. Repair, convert or remove the file.")
        self.skipped = Skipped(path, reason)


@dataclasses.dataclass
class Listing:
    """The files with a wanted suffix, in sorted order.

    `skipped` is all the rest, and `other_files` those of it that only have the wrong suffix.
    """

    files: list[Path] = dataclasses.field(default_factory=list)
    other_files: list[Path] = dataclasses.field(default_factory=list)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)


def list_files(
    root: Path,
    suffixes: Collection[str],
    objection: Callable[[Path], str | None] = lambda folder: None,
) -> Listing:
    """Follows links, and enters each folder unless `objection` returns a reason not to."""
    found = Listing()

    def visit(folder: Path, ancestors: tuple[Path, ...]) -> None:
        if len(ancestors) > _DEEPEST:
            raise UserError(f"'{folder}' lies more than {_DEEPEST} folders deep. Move it up.")
        try:
            children = sorted(folder.iterdir())
        except OSError as error:
            raise UserError(f"Cannot read '{folder}': {error.strerror}. Check the path.") from None
        if not children:
            found.skipped.append(Skipped(folder, "an empty folder"))
        for path in children:
            reason = None
            if path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES:
                reason = "hidden, or left by the operating system"
            elif path.is_dir():
                target = path.resolve()
                is_loop = any(ancestor.is_relative_to(target) for ancestor in ancestors)
                reason = "a link to a folder above it" if is_loop else objection(path)
                if not reason:
                    visit(path, (*ancestors, target))
            elif not path.is_file():
                reason = "a broken link, or no regular file"
            elif path.suffix.lower() in suffixes:
                found.files.append(path)
            else:
                found.other_files.append(path)
                reason = f"the suffix '{path.suffix.lower()}' is not one that is read"
            if reason:
                found.skipped.append(Skipped(path, reason))

    visit(root, (root.resolve(),))
    return found
