"""The layers of a file that have more precision than the rest, and what they cost."""

import dataclasses
from collections.abc import Mapping, Sequence

from lingvo_lite.common.names import whole_layer
from lingvo_lite.tflite.summary import Summary

_MOST_ROWS = 12


@dataclasses.dataclass(frozen=True)
class KeptLayer:
    """A layer that has more precision than the rest of its file.

    Attributes:
        name: The model's name for the layer.
        precision: One of "int16x8", "dynamic" and "float32", or "int8" in a file with int4 weights.
        weight_bytes: The size of its weights in the file.
        macs_share: Its share of the file's multiply-accumulates, from 0 to 1.
    """

    name: str
    precision: str
    weight_bytes: int
    macs_share: float


def measure_kept(precisions: Mapping[str, str], summary: Summary) -> list[KeptLayer]:
    """Returns the named layers that have ops in the file, in the order in which they run."""
    costs: dict[str, tuple[int, int]] = {}
    for op in summary.operators:
        if (name := whole_layer(op.layer)) in precisions:
            size, macs = costs.get(name, (0, 0))
            costs[name] = size + op.weight_bytes, macs + op.macs
    return [
        KeptLayer(name, precisions[name], size, macs / (summary.macs or 1))
        for name, (size, macs) in costs.items()
    ]


def kept_rows(layers: Sequence[KeptLayer]) -> list[tuple[str, str]]:
    """Describes the layers that cost most one by one, and then the others and the total."""
    ranked = sorted(layers, key=lambda layer: (-layer.macs_share, -layer.weight_bytes))
    lines = [f"{one.name} in {one.precision}: {_cost([one])}" for one in ranked[:_MOST_ROWS]]
    rest = ranked[_MOST_ROWS:]
    for precision in dict.fromkeys(layer.precision for layer in rest):
        alike = [layer for layer in rest if layer.precision == precision]
        lines.append(f"{', '.join(one.name for one in alike)} in {precision}: {_cost(alike)}")
    if len(layers) > 1:
        lines.append(f"{len(layers)} layers in all: {_cost(layers)}")
    return [("Kept", line) for line in lines]


def _cost(layers: Sequence[KeptLayer]) -> str:
    size = sum(layer.weight_bytes for layer in layers)
    return f"{size:,} bytes, {sum(layer.macs_share for layer in layers):.1%} of the MACs"
