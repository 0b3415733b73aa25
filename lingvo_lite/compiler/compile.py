"""The steps from a traced graph to the bytes of a file."""

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.names import UniqueNames, unexpanded, whole_layer
from lingvo_lite.compiler import rewrites, to_builtins
from lingvo_lite.compiler.calibrate import mixed_precision, refinements
from lingvo_lite.compiler.calibrate.int4 import FourBits, stored_bits
from lingvo_lite.compiler.converter.for_streaming import open_for_streaming
from lingvo_lite.compiler.detectors import Detectors
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize import stage
from lingvo_lite.compiler.placement import raw_inputs, scale_groups
from lingvo_lite.compiler.placement.weight_bits import asks_for_int4
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.streaming.step import stream
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ops.opaque import Opaque
from lingvo_lite.tflite.app_metadata import AppMetadata


class Pipeline:
    """Changes its graph in place: first `prepare`, perhaps `stream`, and then `write`."""

    def __init__(self, graph: Graph, options: Options, samples: Samples) -> None:
        self.graph, self._options, self._samples = graph, options, samples
        self.shapes = options.input_shapes(graph)
        """The shapes of the model's inputs, with the file's batch size."""
        self.changes: rewrites.Changes = {}
        self.states = 0
        self.kept: dict[str, str] = {}
        """The precision of each layer that is kept above the rest."""
        self.weight_bits: dict[str, int] = {}
        """The width of each layer's integer kernels, once the file is written."""
        self.is_searched = False
        """Whether layers can be chosen for a goal."""
        self.unopened = graph
        """The graph as it was before the converter's ops replaced its unknown layers."""
        self._port_names = graph.input_interface.names, graph.output_interface.names
        self._metadata: dict[str, object] = {
            **options.metadata,
            "precision": options.precision,
            "inputs": graph.input_interface.nest,
            "outputs": graph.output_interface.nest,
        }
        self._is_as_trained = graph.is_quantized and options.bits == 8
        """Whether the model is quantization-aware, and is exported as int8, as it was trained."""
        # A trained model computes in float inside an unknown layer. Its file does too, unless
        # that would leave whole kernels in float.
        hides_kernels = any(node.op.hides_kernels for node in graph.each(Opaque))
        self._calibrates_inside = hides_kernels or not self._is_as_trained

    def prepare(self) -> None:
        """Simplifies the whole-clip graph, and gives it its quantization parameters."""
        graph, options = self.graph, self._options
        if options.stream_frames:
            open_for_streaming(graph)
        self._protect_raw_inputs()
        four_bits = self._four_bits()
        self.changes = rewrites.simplify(graph, self._samples)
        if self._samples and rewrites.FLUSHED in self.changes:
            self._metadata["flushed"] = True
        if options.bits and not self._samples and not any(t.quant for t in graph.tensors()):
            raise UserError(
                f"precision={options.precision!r} needs `samples` to find each tensor's range. "
                "Give a few hundred real inputs, or "
                + (
                    "train the model first."
                    if self._is_as_trained
                    else "use 'dynamic', which needs none."
                )
            )
        # Streaming changes the shapes, and the converter builds those into the ops it returns.
        if not options.stream_frames:
            self._open_up()
        groups = self._place() if options.bits else []
        if four_bits:
            four_bits.set_aside()
        if groups and self._samples:
            self.changes |= refinements.calibrate(graph, groups, self._samples, options)
        if four_bits:
            self.changes |= four_bits.round(self._samples)
        self._keep_layers()
        if refinements.EQUALIZED in self.changes:
            self._metadata["equalized"] = True

    def _four_bits(self) -> FourBits | None:
        graph, options = self.graph, self._options
        if not asks_for_int4(options.weight_bits):
            return None
        if graph.is_quantized:
            raise UserError(
                f"weight_bits={options.weight_bits!r:.80} cannot change model {graph.name!r}, "
                "which is quantization-aware and keeps the widths that it was trained with. Give "
                "weight_bits to ll.quantize or the QDomain instead, or export the float model."
            )
        return FourBits(graph, options)

    def _protect_raw_inputs(self) -> None:
        graph, options = self.graph, self._options
        if options.bits and not self._is_as_trained:
            batches = self._samples.batches([tensor.shape for tensor in graph.inputs])
            raw_inputs.protect(graph, batches, options.float_io)

    def _keep_layers(self) -> None:
        graph, options = self.graph, self._options
        if options.float_layers and options.precision != "float32":
            exempt = [node for node in graph.nodes() if node.exemption == "float" and node.inputs]
            self.kept = {whole_layer(node.name): "float32" for node in exempt}
        self.is_searched = options.precision != "float32" and not self._is_as_trained
        if options.goal and self.is_searched:
            samples = self._samples or Samples.of_noise(graph, self.shapes)
            self.kept |= mixed_precision.reach(graph, samples, options, options.goal)

    def _open_up(self) -> None:
        graph = self.graph
        has_unknown_layers = any(graph.each(Opaque))
        self.unopened = graph.copy()[0]
        self._note(stage.open_up(graph, self._options))
        if has_unknown_layers and not self._options.stream_frames:
            if any(node.op.hides_kernels for node in self.unopened.each(Opaque)):
                self._protect_raw_inputs()
            before = {node: node.op for node in graph.nodes()}
            self._note(rewrites.simplify(graph))
            for node in graph.each(ops.Linear):
                # `compare` finds layers by name, and this one no longer gives its layer's result.
                if node.op is not before.get(node) and ":" not in node.name:
                    node.name += ":"

    def _place(self) -> list[scale_groups.Group]:
        groups = scale_groups.place(self.graph, self._options.bits or 8)
        if self._calibrates_inside:
            return groups
        return [group for group in groups if not any(map(_is_inside_a_layer, group.observed))]

    def _note(self, changes: rewrites.Changes) -> None:
        for title, names in changes.items():
            layers = list(map(unexpanded, names))
            self.changes[title] = list(dict.fromkeys(self.changes.get(title, []) + layers))

    def stream(self, timeline: Timeline, frames: int) -> None:
        graph, options = self.graph, self._options
        timings = [timeline.timings.get(tensor) for tensor in graph.outputs]
        waits = [t.delay * t.stride if t else (timeline.length or 1) - 1 for t in timings]
        reach, clips = timeline.receptive_field, self._samples.batches(self.shapes)
        self.states = stream(graph, timeline, frames, self.shapes[0][0] or 1)
        self._metadata["stream"] = {
            "frames": frames,
            "states": self.states,
            "inputs": self._metadata["inputs"],
            "outputs": self._metadata["outputs"],
            "timed": [timing is not None for timing in timings],
            "receptive_field": None if timeline.recurrences else reach,
            "warm_up": max(*waits, 0 if timeline.starts_as_clip else reach - 1),
        }
        self._name_states()
        rewrites.apply(graph, [rewrites.cancel_layouts])
        whole_clip = set(graph.tensors())
        self._open_up()
        groups = self._place() if options.bits and clips else []
        if inner := [group for group in groups if set(group.observed) - whole_clip]:
            refinements.calibrate_stream(graph, inner, clips, options)

    def _name_states(self) -> None:
        unique = UniqueNames()
        for name in self._port_names[0] + self._port_names[1]:
            unique.claim(name)
        sides = zip(("inputs", "outputs"), ("", "next_"), self._port_names, strict=True)
        for side, prefix, names in sides:
            names += [unique.claim(f"{prefix}state_{index}") for index in range(self.states)]
            self._metadata[side] = {name: name for name in names}

    def write(
        self, has_independent_rows: bool, app: AppMetadata | None = None
    ) -> to_builtins.Written:
        """Returns the file. Afterwards each node of `graph` is one of the file's ops."""
        self._note(stage.compile_graph(self.graph, self._options, self.states))
        self.weight_bits = stored_bits(self.graph)
        if asks_for_int4(self._options.weight_bits):
            wide = [layer for layer, bits in self.weight_bits.items() if bits == 8]
            self.kept = dict.fromkeys(wide, "int8") | self.kept
        self._metadata["independent_rows"] = has_independent_rows
        uses_float16 = self._options.precision == "float16"
        return to_builtins.write(self.graph, self._port_names, self._metadata, uses_float16, app)

    def write_decoding(self, detectors: Detectors, app: AppMetadata) -> bytes:
        """Returns the file that `write` gave, with the decoding of detections behind it."""
        whole = detectors.attached_to(self.graph, self._options)
        names = whole.input_interface.names, whole.output_interface.names
        metadata = self._metadata | {"outputs": whole.output_interface.nest}
        uses_float16 = self._options.precision == "float16"
        return to_builtins.write(whole, names, metadata, uses_float16, app).content


def _is_inside_a_layer(tensor: Tensor) -> bool:
    return tensor.producer is not None and ":" in tensor.producer.name
