"""The errors of a file, layer by layer."""

import dataclasses

import rich.console

from lingvo_lite.common.tables import decibels, facts_table, percentage, plain_text, table

FLOAT_ROUNDING_DB = 100
"""Above this, all noise is that of float32 itself, and no layer is to blame for it."""


@dataclasses.dataclass(frozen=True)
class LayerError:
    """One layer of a comparison.

    Attributes:
        name: The model's name for it. It includes what was folded or fused into the layer.
        snr_db: The signal-to-noise ratio of its result in the file. It includes the errors of all
            layers before.
        own_snr_db: The signal-to-noise ratio of this layer alone. For that, the model's layer is
            given the inputs that the layer got in the file.
        mean_steps: The mean difference in quantization steps, or None for a float result.
        cost: The share of the noise at the outputs that its own error causes, to first order.
        clipped: The share of its results that lie outside the range that the file can store.
    """

    name: str
    snr_db: float
    own_snr_db: float
    mean_steps: float | None
    cost: float
    clipped: float = 0.0


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Print it, or read its attributes.

    Attributes:
        layers: A `LayerError` for each input and layer that the file has a tensor for, in order.
        snr_db: The signal-to-noise ratio of the worst output, in decibels.
    """

    layers: list[LayerError]
    snr_db: float

    @property
    def worst(self) -> list[str]:
        """The names of the three layers that cost the most."""
        ranked = sorted(self.layers, key=lambda layer: -layer.cost)
        return [layer.name for layer in ranked[:3] if layer.cost]

    def __rich__(self) -> rich.console.Group:
        rows = [
            (
                layer.name,
                decibels(layer.snr_db),
                decibels(layer.own_snr_db),
                "" if layer.mean_steps is None else f"{layer.mean_steps:.2f}",
                percentage(layer.clipped),
                f"{layer.cost:.0%}",
            )
            for layer in self.layers
        ]
        facts = [("Output", decibels(self.snr_db, "SNR {:.1f} dB"))]
        if self.worst and self.snr_db < FLOAT_ROUNDING_DB:
            facts.append(("Costs most", ", ".join(self.worst)))
        headings = ["SNR, dB", "Own SNR, dB", "Steps off", "Clipped", "Cost"]
        return rich.console.Group(table(["Layer"], headings, rows), "", facts_table(facts))

    def __repr__(self) -> str:
        return plain_text(self)
