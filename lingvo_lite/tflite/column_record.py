"""What a file's metadata says about the columns of its input, if that is a window of a log."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lingvo_lite.common.errors import UserError

_KEY = "columns"


@dataclasses.dataclass(frozen=True)
class ColumnRecord:
    """The model takes these columns as they were logged. It may standardize them itself."""

    names: list[str]
    is_standardized: bool

    def to_metadata(self) -> dict[str, object]:
        return {_KEY: dataclasses.asdict(self)}

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "ColumnRecord | None":
        """Returns the record, or None if there is none."""
        match metadata.get(_KEY):
            case None:
                return None
            case {"names": [*names], "is_standardized": bool(is_standardized)}:
                if names and all(isinstance(name, str) for name in names):
                    return cls(names, is_standardized)
        raise UserError("The file has a damaged record of its columns. Run its experiment again.")
