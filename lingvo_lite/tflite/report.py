"""What an export produced, and how well the file did in its check."""

import dataclasses
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import rich.box
import rich.console
import rich.table
import rich.text

from lingvo_lite.tflite import micro
from lingvo_lite.tflite.check import Error
from lingvo_lite.tflite.runner import Port
from lingvo_lite.tflite.summary import Summary


def facts_table(rows: Iterable[tuple[str, str]]) -> rich.table.Table:
    """Returns labelled lines. Names in them stay text, and are never read as markup."""
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(label, rich.text.Text(text))
    return table


def table(
    texts: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]
) -> rich.table.Table:
    """Returns a table with the headings `texts`, and then `numbers`, which are set flush right."""
    result = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in texts:
        result.add_column(heading, overflow="fold", max_width=60)
    for heading in numbers:
        result.add_column(heading, justify="right")
    for row in rows:
        result.add_row(*map(rich.text.Text, row))
    return result


def plain_text(renderable: object, width: int = 100) -> str:
    output = io.StringIO()
    console = rich.console.Console(
        file=output, width=width, force_jupyter=False, color_system=None, markup=False, emoji=False
    )
    console.print(renderable)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def summary_rows(summary: Summary, hidden_states: int = 0) -> list[tuple[str, str]]:
    shown = slice(-hidden_states or None)
    return [
        *(("Input", _describe(port)) for port in summary.inputs[shown]),
        *(("Output", _describe(port)) for port in summary.outputs[shown]),
        ("Ops", ", ".join(f"{count} {op}" for op, count in summary.op_counts.items())),
        ("MACs", f"{summary.macs:,}"),
    ]


def _describe(port: Port) -> str:
    grid = f", scale {port.grid.scale:.6g}, zero point {port.grid.zero_point}" if port.grid else ""
    return f"{port.name} {list(port.shape)} {port.stored_dtype}{grid}"


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The result of `export`. Print it, or read its attributes.

    Attributes:
        path: Where the file is.
        precision: The one that was written.
        size_bytes: The file's size.
        latency_ms: The median time of a run on this machine, on one thread.
        rewrites: For each rewrite that applied, the layers that it changed.
        warnings: What was also raised as a warning.
        arena_bytes: The memory that TFLite Micro needs, if that is the target.
    """

    path: str
    precision: str
    size_bytes: int
    latency_ms: float
    rewrites: dict[str, list[str]]
    warnings: list[str]
    arena_bytes: int | None
    _summary: Summary
    _errors: dict[str, Error]
    _checked_on: str
    _stream: dict[str, Any]
    _outlasts_padding: bool

    @property
    def ops(self) -> dict[str, int]:
        """How often the file has each op."""
        return self._summary.op_counts

    @property
    def macs(self) -> int:
        """Multiply-accumulates of the convolutions and matrix products, in one run."""
        return self._summary.macs

    @property
    def error(self) -> float:
        """The largest difference from the model, as a share of an output's largest magnitude."""
        return max(error.relative for error in self._errors.values())

    @property
    def snr_db(self) -> float:
        """The signal-to-noise ratio of the worst output."""
        return min(error.snr_db for error in self._errors.values())

    @property
    def float_ops(self) -> list[str]:
        """The ops that stayed in float in an integer file, as `OP in layer`."""
        if not self.precision.startswith("int"):
            return []
        return [f"{op.op} in {op.layer}" for op in self._summary.operators if op.is_float]

    @property
    def receptive_field(self) -> int | None:
        """How many input frames an output of a step model depends on."""
        return self._stream.get("receptive_field")

    @property
    def warm_up(self) -> int | None:
        """How many frames a step model takes in before its outputs are the model's."""
        return self._stream.get("warm_up")

    @property
    def state_bytes(self) -> int:
        """The size of a step model's states."""
        states = self._summary.inputs[::-1][: self._stream.get("states", 0)]
        return sum(
            math.prod(filter(None, p.shape)) * np.dtype(p.stored_dtype).itemsize for p in states
        )

    def _device_rows(self) -> list[tuple[str, str]]:
        rows = []
        if self._stream:
            frames = f"receptive field {self.receptive_field}, warm-up {self.warm_up}"
            rows.append(("Frames", f"{self._stream['frames']} a step, {frames}"))
            rows.append(
                ("State", f"{self.state_bytes:,} bytes in {self._stream['states']} tensors")
            )
        if self._outlasts_padding:
            rows.append(("Note", "Past the first window, real frames replace the model's padding."))
        if self.arena_bytes:
            rows.append(("Flash", f"{self.size_bytes:,} bytes, and the code of the ops above"))
            rows.append(("Arena", f"{self.arena_bytes:,} bytes, with {micro.KERNELS}"))
        return rows

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("File", f"{self.path} ({self.precision})"), ("Size", f"{self.size_bytes:,} bytes")]
        rows += summary_rows(self._summary, self._stream.get("states", 0)) + self._device_rows()
        rows += [
            ("Rewrite", f"{rewrite} ({len(names)}): {_some(names)}")
            for rewrite, names in self.rewrites.items()
        ]
        if self.float_ops:
            rows.append(("In float", ", ".join(self.float_ops)))
        for name, error in self._errors.items():
            steps = "" if error.mean_steps is None else f", {error.mean_steps:.2f} steps on average"
            text = f"at most {error.relative:.2g} of its peak{steps}, SNR {error.snr_db:.1f} dB"
            rows.append(("Error", f"{name}: {text}"))
        rows.append(("Checked", self._checked_on))
        rows.append(("Latency", f"{self.latency_ms:.3g} ms on this machine, one thread"))
        return rows + [("Warning", text) for text in self.warnings]

    def __rich__(self) -> rich.table.Table:
        return facts_table(self._rows())

    def __repr__(self) -> str:
        return plain_text(self)
