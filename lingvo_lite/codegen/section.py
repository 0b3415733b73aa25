"""Collects C definitions, and counts the flash that they take."""

import dataclasses
import re
from importlib import resources

import numpy as np

from lingvo_lite import c_text
from lingvo_lite.interface import UniqueNames


@dataclasses.dataclass
class Section:
    """A part of the source file. It may use all that its `parent` defines."""

    parent: "Section | None" = None
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    definitions: list[str] = dataclasses.field(default_factory=list)
    constant_bytes: int = 0
    code_bytes: int = 0
    """An estimate, for Thumb-2 at -O2."""
    _names: UniqueNames = dataclasses.field(default_factory=UniqueNames)
    _shared: dict[str, str] = dataclasses.field(default_factory=dict)

    def include(self, file: str) -> str:
        """Takes in `kernels/<file>.c`, behind the files that it includes. Returns `file`."""
        if file not in self.files:
            source = resources.files(__package__).joinpath(f"kernels/{file}.c").read_text()
            for needed in re.findall(r'#include "([\w/]+)\.c"', source):
                self.include(needed)
            self.files[file] = re.sub(r"#include .*\n", "", source).lstrip()
        return file

    def array(self, name: str, values: np.ndarray) -> str:
        """Defines a constant array, and returns its name. It is aligned as its type is."""
        name = self._names.claim(name)
        self.definitions.append(c_text.array(name, values))
        self.constant_bytes += -(-values.nbytes // 4) * 4
        return name

    def code(self, text: str, size: int) -> None:
        """Adds C that compiles to about `size` bytes."""
        self.definitions.append(text)
        self.code_bytes += size

    def shared(self, stem: str, text: str, size: int) -> str:
        """Like `code`, for a function called `$NAME`. Layers that need the same text share one."""
        if text not in self._shared:
            self._shared[text] = self._names.claim(stem)
            self.code(text.replace("$NAME", self._shared[text]), size)
        return self._shared[text]

    def parts(self) -> list[str]:
        inherited = self.parent.files if self.parent else {}
        return [
            text for file, text in self.files.items() if file not in inherited
        ] + self.definitions
