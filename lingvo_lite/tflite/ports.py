"""The inputs and outputs of a file."""

import re
from typing import NamedTuple

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Shape
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.flatbuffer import ModelFile, items


class Port(NamedTuple):
    """An input or output of a file."""

    name: str
    shape: Shape
    stored_dtype: str
    quant: QuantParams | None

    @classmethod
    def of(cls, file: ModelFile, tensor: int, name: str) -> "Port":
        return cls(name, file.open_shape(tensor), file.dtype(tensor), file.quant(tensor))

    @property
    def dtype(self) -> str:
        """The type of the values that the user deals in."""
        return "float32" if self.quant else self.stored_dtype

    def encode(self, x: np.ndarray) -> np.ndarray:
        if not self.quant:
            return x
        if np.isnan(x).any():
            raise UserError(f"Input {self.name!r} holds NaN, which no integer stands for.")
        return self.quant.quantize(x, self.stored_dtype)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return self.quant.dequantize(stored) if self.quant else stored


def holds_numbers(dtype: str) -> bool:
    """Whether NumPy has the type, which it lacks for text and for the handles of variables."""
    return bool(re.fullmatch(r"bool|(u?int|float|complex)(8|16|32|64|128)", dtype))


def ports(file: ModelFile, side: str) -> list[Port]:
    """Returns the file's "inputs" or "outputs", under the signature's names if it has one."""
    signatures = [s for s in items(file.model.signatureDefs) if s.subgraphIndex == 0]
    entries = [entry for signature in signatures[:1] for entry in getattr(signature, side)]
    names = {entry.tensorIndex: (entry.name or b"").decode(errors="replace") for entry in entries}
    return [
        Port.of(file, i, names.get(i) or file.name(i) or side) for i in getattr(file.main, side)
    ]
