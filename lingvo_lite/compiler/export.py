"""The way from a Keras model to a checked file."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from lingvo_lite.codegen.emit import micro_header
from lingvo_lite.common import files, overwriting
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler import repair
from lingvo_lite.compiler.apps.labels import Labels, by_output
from lingvo_lite.compiler.apps.normalization import Normalizations, by_input, contradictions
from lingvo_lite.compiler.calibrate.sample_checks import sample_warnings
from lingvo_lite.compiler.compile import Pipeline
from lingvo_lite.compiler.detectors import Detectors, detection_warnings, ruined_detections
from lingvo_lite.compiler.evaluate.samples import Samples, gather
from lingvo_lite.compiler.placement.float_layers import exempt
from lingvo_lite.compiler.placement.weight_bits import WeightBits, require_kernels
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.compiler.tracing import masks, tracer
from lingvo_lite.compiler.tracing.float32_policy import float32_compute
from lingvo_lite.compiler.tracing.preprocessor import preprocessor_notes
from lingvo_lite.compiler.verify import qat_error
from lingvo_lite.compiler.verify.diagnosis import Diagnosis, LayerCosts
from lingvo_lite.compiler.verify.exactness import check_conversions
from lingvo_lite.compiler.verify.holdout import Holdout
from lingvo_lite.compiler.verify.limits import TOLERANCES, Judge
from lingvo_lite.compiler.verify.outputs import Reference
from lingvo_lite.compiler.verify.per_op import Gate
from lingvo_lite.compiler.verify.streams import StreamReference
from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.report.export import Report
from lingvo_lite.runtime import micro, timing
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.app_metadata import AppMetadata
from lingvo_lite.tflite.summary import Summary

_MACS_A_GATE = 200_000_000


def export(
    model: keras.Model,
    path: files.PathLike,
    precision: str | None = None,
    samples: Any = None,
    *,
    batch_size: int | None = 1,
    float_io: bool = False,
    tolerance: float | None = None,
    target: str = "litert",
    stream_frames: int | None = None,
    c_array: files.PathLike | None = None,
    float_layers: Sequence[str] = (),
    min_snr_db: float | None = None,
    weight_bits: WeightBits = 8,
    labels: Labels | None = None,
    normalization: Normalizations | None = None,
) -> Report:
    """Writes `model` as a TFLite file, after running that file against the model.

    The file has only builtin ops, and keeps the names and the order of the model's inputs and
    outputs. `model` is not changed. If anything fails, an older file at `path` is left as it was.

    Args:
        model: Any built Keras 3 model.
        path: Where the file goes. A saved model that is already there is never replaced.
        precision: "float32", "float16", "dynamic" (int8 weights), "int8" or "int16x8". By
            default float32, and int8 for a quantization-aware model.
        samples: Real inputs, as for `model.predict`. The file is checked on them, or on noise
            if there are none. An integer file needs them: it is calibrated on most of them, and
            checked on the rest. At most 1024 are used.
        batch_size: The batch size of the file, if the model does not fix one. With None, the file
            takes any batch size.
        float_io: Gives an integer file float inputs and outputs.
        tolerance: The largest error that passes, as a share of an output's largest magnitude.
            The default is 1e-4 for float32 and 1e-2 for float16. Without a limit of your own, a
            ruined file is repaired by keeping layers at a higher precision, or else refused.
        target: "litert", or "micro" for TFLite Micro. The file is checked on that runtime.
        stream_frames: Writes a streaming file, which takes this many new frames in each run.
        c_array: A path at which the file is also written as a C header. It needs `target="micro"`.
        float_layers: Names of the layers, blocks or nested models that stay in float.
        min_snr_db: The signal-to-noise ratio that every output must have, in its weak channels
            too. The file reaches it with the fewest layers at a higher precision.
        weight_bits: With 4, an int8 file has 4-bit weights, except in the layers where those cause
            the most error for the bytes that they save. A dict gives 4 or 8 for layers and blocks
            by name, and the layers that it leaves out have 8.
        labels: The names of the classes in order, which go into the metadata that apps read. A
            dict gives them for several outputs by name.
        normalization: `(mean, std)`, which tells apps to give the model `(pixel - mean) / std`,
            for pixels from 0 to 255. Each is a number, or one for each channel. The file does not
            apply it, so `samples` are normalized already. MediaPipe also needs `float_io`.

    Raises:
        ValueError: If a layer cannot be expressed or streamed, or the file fails the check.
    """
    tracer.require_model(model)
    precision = precision or ("int8" if tracer.is_quantized(model) else "float32")
    options = Options(
        precision,
        batch_size,
        float_io,
        target,
        stream_frames,
        float_layers,
        min_snr_db,
        weight_bits,
        labels,
        normalization,
    )
    return export_with(model, path, samples, options, tolerance, c_array)


def export_with(
    model: keras.Model,
    path: files.PathLike,
    samples: Any,
    options: Options,
    tolerance: float | None = None,
    c_array: files.PathLike | None = None,
) -> Report:
    """Does what `export` does, also for the options that are not public."""
    _validate(options, tolerance, c_array)
    overwriting.require_no_saved_model(path)
    if c_array:
        overwriting.require_apart([c_array], [("the .tflite file", path)])
        overwriting.require_no_saved_model(c_array)
        micro_header.require_replaceable(c_array)
    attempt = functools.partial(_attempt, model, path, gather(samples), tolerance)
    with masks.ending_quietly():
        final = repair.good_enough(attempt, options)
        notes = final.explain()
    for note in notes:
        warnings.warn(note, stacklevel=3)
    report, loaded, content = final.result
    header = c_array and micro_header.header(loaded, content, c_array)
    files.write(path, content)
    if c_array and header:
        files.write(c_array, header)
    return dataclasses.replace(report, warnings=notes)


def _attempt(
    model: keras.Model,
    path: files.PathLike,
    given: list[object],
    tolerance: float | None,
    options: Options,
) -> repair.Attempt[tuple[Report, LoadedFile, bytes]]:
    precision, target, stream_frames = options.precision, options.target, options.stream_frames
    with float32_compute(model), rounding(precision == "int8"):
        graph = tracer.trace(model, given[0] if given else None, is_streamed=bool(stream_frames))
        real = Samples(given, graph)
        detectors = Detectors(graph)
        detectors.require_supported(options)
        images = by_input(options.normalization, graph, bool(stream_frames))
        app = AppMetadata(model.name, images, by_output(options.labels, graph))
        holdout = Holdout.of(real, graph, options)
        has_limit = tolerance is not None or options.min_snr_db is not None
        notes = sample_warnings(model, graph, real, holdout.is_calibrated, insists=has_limit)
        app_notes = contradictions(images, graph, real, insists=has_limit)
        notes += preprocessor_notes(model, graph) + holdout.warnings()
        # The pipeline rewrites its graph, and the check needs the model's own layers.
        traced = graph.copy()[0]
        exempt(graph, model, options.float_layers)
        require_kernels(options.weight_bits, graph, model)
        pipeline = Pipeline(graph, options, holdout.calibrating)
        pipeline.prepare()
        quants = [output.quant for output in graph.outputs]
        timeline = Timeline.aligned(graph) if stream_frames else None
        reach = timeline.receptive_field if timeline else 0
        whole = Reference(
            model, traced, detectors, pipeline.shapes, holdout.judging, reach, holdout.most_judged
        )
        reference: Reference | StreamReference = whole
        if timeline and stream_frames:
            reference = StreamReference(whole, graph, timeline, stream_frames)
            pipeline.stream(timeline, int(stream_frames))
        written = pipeline.write(whole.has_independent_rows, None if detectors else app)
        content, source = written.content, f"The {precision} file of model {model.name!r}"
        # An exact match with the model proves a float32 file, so it needs the gate only to fail.
        is_plain = precision == "float32" and target == "litert"
        gate = None if is_plain else Gate(graph, written, source, target)
        loaded = LoadedFile(content, source, runtime=target, time_limit="auto")
        errors = reference.errors(loaded)
        if gate or max(error.relative for error in errors.values()) > TOLERANCES["float32"]:
            gate = gate or Gate(graph, written, source, target)
            trials = reference.trials(loaded, _trial_count(loaded))
            check_conversions(pipeline.unopened, trials[0][0])
            for inputs, outputs in trials:
                gate.check(inputs, outputs)
        is_compared = precision != "float32" and not stream_frames
        costs = LayerCosts(traced if is_compared else None, content, whole.inputs)
        diagnosis = Diagnosis(traced, options, whole, quants, errors, costs)
        judge = Judge(precision, tolerance, has_limit, is_on_noise=not real)
        judge.require_tolerance(errors)
        ruined = judge.ruined(errors)
        if not stream_frames:
            notes += judge.warnings_at_size(*whole.errors_when_large(loaded), errors)
        matches = {}
        if detectors:
            backbone, content = loaded, pipeline.write_decoding(detectors, app)
            loaded = LoadedFile(content, source, time_limit="auto")
            matches = detectors.check(loaded, backbone, whole.inputs, whole.outputs)
            notes += detection_warnings(matches, precision)
            ruined |= ruined_detections(matches, precision) if real and not has_limit else {}
        moved = qat_error.measure(whole, bool(real)) if traced.is_quantized else {}
        notes += qat_error.warnings(model, moved) + app_notes

    def explain() -> list[str]:
        with float32_compute(model), rounding(precision == "int8"):
            return notes + judge.warnings(errors, diagnosis.explain)

    peer = "Keras" if getattr(reference, "is_exact", True) else "the whole-clip graph"
    report = Report(
        path=os.fspath(path),
        precision=precision,
        size_bytes=len(content),
        latency_ms=timing.interleaved_ms([loaded.engine], rounds=3, seconds=0.01)[0],
        rewrites=pipeline.changes,
        warnings=notes,
        arena_bytes=loaded.engine.arena_bytes,
        weight_bits=pipeline.weight_bits,
        _summary=Summary.of(loaded.file),
        _errors=errors,
        _matches=matches,
        _app=app,
        _kept=pipeline.kept,
        _checked_on=f"on {'Micro' if target == 'micro' else 'LiteRT'} against {peer}, with "
        + holdout.describe(whole.count),
        _drift=moved,
        _drift_is_of_weights=not real,
        _stream=loaded.file.metadata.get("stream", {}),
        _first_recomputed=timeline.first_recomputed if timeline else None,
        _compare=lambda: costs.layers,
        _is_repaired=bool(options.goal and options.min_snr_db is None),
    )
    return repair.Attempt(
        (report, loaded, content),
        errors,
        ruined,
        whole.gives_classes,
        pipeline.is_searched,
        explain,
    )


def _trial_count(loaded: LoadedFile) -> int:
    """Returns how many runs the gate judges. A large model has enough values in one."""
    return max(1, min(4, _MACS_A_GATE // (Summary.of(loaded.file).macs + 1)))


def _validate(options: Options, tolerance: float | None, c_array: files.PathLike | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise UserError(f"tolerance={tolerance!r} must be a number from 0 up, such as 1e-3.")
    if options.target == "micro":
        micro.require_installed()
    if c_array and options.target != "micro":
        raise UserError(f"c_array='{c_array}' is for TFLite Micro. Add target='micro'.")
