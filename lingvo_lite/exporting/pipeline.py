"""The steps from a flat graph to the bytes of a file."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from lingvo_lite import ops
from lingvo_lite.exporting import conversion, finishing, integers, micro_ops
from lingvo_lite.graph import rewrites
from lingvo_lite.graph.ir import Graph
from lingvo_lite.graph.opaque import Opaque
from lingvo_lite.graph.rewrites.legalize_for_micro import legalize_for_micro
from lingvo_lite.graph.rewrites.stream import stream
from lingvo_lite.graph.samples import Samples
from lingvo_lite.graph.timeline import Timeline
from lingvo_lite.hyperparams import keys
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.interface import UniqueNames
from lingvo_lite.quant import calibration, placement, post_training
from lingvo_lite.runtime import litert
from lingvo_lite.runtime.runner import RUNTIMES
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.precisions import PRECISIONS


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `export` that shape the file."""

    precision: str
    batch_size: int | None = 1
    float_io: bool = False
    target: str = "litert"
    stream_frames: int | None = None

    def __post_init__(self) -> None:
        for key, choices in (("precision", PRECISIONS), ("target", RUNTIMES)):
            if (value := getattr(self, key)) not in choices:
                hint = keys.suggest(str(value), choices)
                raise ValueError(f"{key}={value!r:.80} is unknown. {hint}")
        for key in ("batch_size", "stream_frames"):
            if (value := getattr(self, key)) is not None and not is_whole(value, 1):
                raise ValueError(f"{key}={value!r} must be a positive whole number, or None.")
        if self.batch_size is None and (self.stream_frames or self.target == "micro"):
            raise ValueError("batch_size=None cannot stream or run on Micro. Give a number.")
        if self.target == "micro" and self.precision in ("float16", "dynamic"):
            raise ValueError(
                f"precision={self.precision!r} quantizes only the weights, and TFLite Micro has no "
                "kernels for that. Use 'int8', 'int16x8' or 'float32'."
            )

    @property
    def bits(self) -> int | None:
        """Of the activations, if they are integers."""
        return {"int8": 8, "int16x8": 16}.get(self.precision)

    def shapes(self, graph: Graph) -> list[ops.Shape]:
        return [
            (t.shape[0] or self.batch_size, *t.shape[1:]) if t.shape else () for t in graph.inputs
        ]


class Pipeline:
    """Changes its graph step by step: first `prepare`, perhaps `stream`, and then `file`."""

    def __init__(self, graph: Graph, options: Options, samples: Samples) -> None:
        self._graph, self._options, self._samples = graph, options, samples
        self.changes: rewrites.Changes = {}
        self._names = [graph.input_interface.names, graph.output_interface.names]
        self._states = 0
        self._metadata: dict[str, Any] = {
            "precision": options.precision,
            "inputs": graph.input_interface.nest,
            "outputs": graph.output_interface.nest,
        }

    def prepare(self) -> None:
        """Simplifies the whole-clip graph, and gives it its grids."""
        graph, samples, bits = self._graph, self._samples, self._options.bits
        self.changes = rewrites.simplify(graph)
        if not bits:
            return
        if not samples and not any(tensor.quant for tensor in graph.tensors()):
            is_untrained = graph.is_quantized and bits == 8
            raise ValueError(
                f"precision={self._options.precision!r} needs `samples` to find each tensor's "
                "range. Give a few hundred real inputs, or "
                + ("train the model first." if is_untrained else "use 'dynamic', which needs none.")
            )
        if (groups := placement.place(graph)) and samples:
            self.changes |= post_training.calibrate(graph, groups, samples, bits)
        if post_training.EQUALIZED in self.changes:
            self._metadata["equalized"] = True

    def stream(self, timeline: Timeline, frames: int) -> None:
        timings = [timeline.timings.get(tensor) for tensor in self._graph.outputs]
        waits = [t.delay * t.stride if t else (timeline.length or 1) - 1 for t in timings]
        reach = timeline.receptive_field
        self._states = stream(self._graph, timeline, frames)
        self._metadata["stream"] = {
            "frames": frames,
            "states": self._states,
            "inputs": self._metadata["inputs"],
            "outputs": self._metadata["outputs"],
            "timed": [timing is not None for timing in timings],
            "receptive_field": reach,
            "warm_up": max(*waits, 0 if timeline.starts_as_clip else reach - 1),
        }
        unique = UniqueNames()
        for name in self._names[0] + self._names[1]:
            unique.claim(name)
        for side, prefix, names in zip(
            ("inputs", "outputs"), ("", "next_"), self._names, strict=True
        ):
            names += [unique.claim(f"{prefix}state_{index}") for index in range(self._states)]
            self._metadata[side] = {name: name for name in names}

    def file(self, has_independent_rows: bool) -> bytes:
        graph, options = self._graph, self._options
        if options.target == "micro":
            self.changes = rewrites.apply(graph, [legalize_for_micro], self.changes)
        if options.stream_frames:
            rewrites.apply(graph, [rewrites.cancel_layouts])
        self.changes = rewrites.lay_out(graph, self.changes)
        placement.propagate(graph)
        shapes = options.shapes(graph)
        for_micro = options.target == "micro"
        converted = conversion.convert(graph, shapes, options.precision, names_all=for_micro)
        file = converted.file
        finishing.name_tensors(converted)
        if for_micro:
            micro_ops.substitute(file)
        if options.bits:
            is_trained = graph.is_quantized and options.bits == 8
            # Inside an unknown layer, a trained model computes in float, and so does its file,
            # unless that would leave whole kernels there.
            is_exact = is_trained and not any(n.op.hides_kernels for n in graph.each(Opaque))
            can_measure = self._samples and not is_exact and not options.stream_frames
            measure = functools.partial(self._measure, file, shapes) if can_measure else None
            settings = options.bits, is_trained, for_micro, options.float_io, self._states
            integers.quantize_file(converted, integers.Settings(*settings), measure)
        file.metadata = self._metadata | {"independent_rows": has_independent_rows}
        finishing.set_signature(file, *self._names)
        finishing.strip(file)
        return file.to_bytes()

    def _measure(
        self, file: ModelFile, shapes: Sequence[ops.Shape], tensors: Sequence[int]
    ) -> dict[int, calibration.Extremes]:
        """Returns the ranges of tensors that exist only in the file, by running it in float."""
        engine = litert.LiteRT(file.to_bytes(), file.source, keeps_tensors=True)
        found = dict.fromkeys(tensors, (0.0, 0.0))
        for batch in self._samples.batches(shapes):
            engine(batch)
            for index, (old_low, old_high) in found.items():
                low, high = calibration.extremes(engine.tensor(index), file.name(index))
                found[index] = min(low, old_low), max(high, old_high)
        return found
