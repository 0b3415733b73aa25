"""The way from a Keras model to a checked file."""

import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from lingvo_lite import files, ops
from lingvo_lite.graph import rewrites, tracing
from lingvo_lite.graph.ir import Graph
from lingvo_lite.graph.precision import float32_compute
from lingvo_lite.graph.samples import Samples, gather
from lingvo_lite.hyperparams import keys
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.layers.ranges import rounding
from lingvo_lite.quant import calibration, placement, post_training
from lingvo_lite.tflite import conversion, engines, finishing, integers, timing
from lingvo_lite.tflite.check import Error, Reference
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.report import Report
from lingvo_lite.tflite.runner import LoadedFile
from lingvo_lite.tflite.summary import Summary

PRECISIONS = ("float32", "float16", "dynamic", "int8", "int16x8")
_ACTIVATION_BITS = {"int8": 8, "int16x8": 16}
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
_POOR_SNR_DB = 20


def export(
    model: keras.Model,
    path: files.PathLike,
    precision: str | None = None,
    samples: Any = None,
    *,
    batch_size: int | None = 1,
    float_io: bool = False,
    tolerance: float | None = None,
) -> Report:
    """Writes `model` as a TFLite file, after running that file against the model.

    The file has builtin ops only, and the model's names and order of inputs and outputs.
    `model` is not changed, and an old file at `path` stays whole if anything fails.

    Args:
        model: Any built Keras 3 model.
        path: Where the file goes.
        precision: "float32", "float16", "dynamic" (int8 weights), "int8" or "int16x8". By
            default float32, and int8 for a quantization-aware model.
        samples: Real inputs, as for `model.predict`. They calibrate an integer file and feed
            the check, which otherwise runs on noise. At most 1024 are used.
        batch_size: What an unknown batch size becomes. None keeps it open.
        float_io: Give an integer file float inputs and outputs.
        tolerance: The largest error that passes, as a share of an output's largest magnitude.
            By default 1e-4 for float32 and 1e-2 for float16; the others warn below 20 dB.

    Raises:
        ValueError: If a layer cannot be expressed in TFLite, or the file fails the check.
    """
    tracing.require_model(model)
    precision = precision or ("int8" if tracing.is_quantized(model) else "float32")
    _validate(precision, batch_size, tolerance)
    given = gather(samples)
    with float32_compute(model), rounding(precision == "int8"):
        graph = tracing.trace(model, given[0] if given else None)
        real = Samples(given, graph)
        shapes = [(t.shape[0] or batch_size, *t.shape[1:]) if t.shape else () for t in graph.inputs]
        changes = rewrites.lay_out(graph, rewrites.simplify(graph))
        changes |= _assign_grids(graph, precision, real)
        file = _make_file(graph, shapes, precision, real, float_io)
        reference = Reference(model, graph, shapes, real)
    file.metadata = {
        "precision": precision,
        "inputs": graph.input_interface.nest,
        "outputs": graph.output_interface.nest,
        "independent_rows": reference.has_independent_rows,
    } | ({"equalized": True} if post_training.EQUALIZED in changes else {})
    finishing.set_signature(file, graph.input_interface.names, graph.output_interface.names)
    finishing.strip(file)
    content = file.to_bytes()
    loaded = LoadedFile(content, f"the {precision} file of model {model.name!r}")
    errors = reference.errors(loaded)
    notes = _judge(errors, precision, tolerance)
    files.write(path, content)
    rows = sum(len(batch[0]) if batch[0].ndim else 1 for batch in reference.inputs)
    return Report(
        path=os.fspath(path),
        precision=precision,
        size_bytes=len(content),
        latency_ms=timing.interleaved_ms([loaded.engine.invoke], rounds=3, seconds=0.01)[0],
        rewrites=changes,
        warnings=notes,
        _summary=Summary.of(loaded.file),
        _errors=errors,
        _checked_on=f"on LiteRT against Keras, with {rows} {'samples' if real else 'random rows'}",
    )


def _validate(precision: str, batch_size: int | None, tolerance: float | None) -> None:
    if precision not in PRECISIONS:
        hint = keys.suggest(str(precision), PRECISIONS)
        raise ValueError(f"precision={precision!r:.80} is unknown. {hint}")
    if batch_size is not None and not is_whole(batch_size, 1):
        raise ValueError(f"batch_size={batch_size!r} must be a positive whole number, or None.")
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise ValueError(f"tolerance={tolerance!r} must be a number from 0 up, such as 1e-3.")


def _assign_grids(graph: Graph, precision: str, samples: Samples) -> rewrites.Changes:
    bits = _ACTIVATION_BITS.get(precision)
    if not bits:
        return {}
    is_trained = any(tensor.grid for tensor in graph.tensors())
    if not samples and not is_trained:
        way_out = (
            "train the model first" if graph.is_quantized else "use 'dynamic', which needs none"
        )
        raise ValueError(
            f"precision={precision!r} needs `samples` to find each tensor's range. Give a few "
            f"hundred real inputs, or {way_out}."
        )
    groups = placement.place(graph)
    return post_training.calibrate(graph, groups, samples, bits) if samples and groups else {}


def _make_file(
    graph: Graph, shapes: Sequence[ops.Shape], precision: str, samples: Samples, float_io: bool
) -> ModelFile:
    converted = conversion.convert(graph, shapes, precision)
    finishing.name_tensors(converted)
    if bits := _ACTIVATION_BITS.get(precision):
        # Inside an unknown layer, a trained model computes in float, and so does its file.
        is_trained = graph.is_quantized and bits == 8
        measure = functools.partial(_measure_in_file, converted.file, samples, shapes)
        integers.quantize_file(
            converted, bits, None if is_trained else measure, float_io, is_trained
        )
    return converted.file


def _measure_in_file(
    file: ModelFile, samples: Samples, shapes: Sequence[ops.Shape], tensors: Sequence[int]
) -> dict[int, calibration.Extremes]:
    """Returns the ranges of tensors that exist only in the file, by running it in float."""
    engine = engines.LiteRT(file.to_bytes(), file.source, keeps_tensors=True)
    found = dict.fromkeys(tensors, (0.0, 0.0))
    for batch in samples.batches(shapes):
        engine(batch)
        for index, (old_low, old_high) in found.items():
            low, high = calibration.extremes(engine.tensor(index), file.name(index))
            found[index] = min(low, old_low), max(high, old_high)
    return found


def _judge(errors: dict[str, Error], precision: str, tolerance: float | None) -> list[str]:
    """Raises for an error above the limit, and warns of a poor quantized output."""
    limit = _TOLERANCES.get(precision) if tolerance is None else tolerance
    notes = []
    for name, error in errors.items():
        if limit is not None and error.relative > limit:
            raise ValueError(
                f"Output {name!r} of the {precision} file is off by {error.relative:.3g} of its "
                f"largest magnitude, and the limit is {limit:g}. No file was written. Check "
                "with real `samples`, or pass a larger `tolerance` if this error is acceptable."
            )
        if precision not in _TOLERANCES and error.snr_db < _POOR_SNR_DB:
            notes.append(
                f"Output {name!r} of the {precision} file has a signal-to-noise ratio of only "
                f"{error.snr_db:.1f} dB. See where with ll.compare, and train with ll.quantize."
            )
            warnings.warn(notes[-1], stacklevel=3)
    return notes
