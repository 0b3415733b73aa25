"""Finds out how pixels become a model's input, when --normalization does not say."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from lingvo_lite.common import files, run_folder
from lingvo_lite.common.errors import UserError
from lingvo_lite.tflite import app_metadata
from lingvo_lite.tflite.app_metadata import RAW_PIXELS, Normalization
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import Port


def normalization(args: argparse.Namespace, model: Any) -> tuple[Normalization, str]:
    """Returns the normalization and what tells it. `model` is a Keras model or a `Reference`.

    Raises:
        ValueError: If nothing tells. A guess would calibrate and check a file on the wrong range.
    """
    if args.normalization:
        return Normalization(*map(tuple, args.normalization)), "--normalization"
    (image,) = model.inputs
    if np.dtype(image.dtype).kind != "f":
        return RAW_PIXELS, "the input's type"
    for path in _files_of_the_model(args):
        content = files.read(path)
        stated = app_metadata.read(ModelFile(content, f"'{path}'"), content).normalization
        if len(stated) == 1:
            return next(iter(stated.values())), f"'{path}'"
    if isinstance(image, Port):
        if image.quant and image.stored_dtype == "uint8":
            pixels = Normalization((image.quant.zero_point,), (1 / image.quant.scale,))
            return pixels, "the input's type"
    else:
        from lingvo_lite.compiler.apps.normalization import layer_that_scales_pixels

        if layer := layer_that_scales_pixels(getattr(model, "keras_model", model)):
            return RAW_PIXELS, f"layer {layer!r}"
    raise UserError(
        f"--samples '{args.samples}' holds pictures, and '{args.model}' does not tell what range "
        "of values it was trained on. Give --normalization 0,255 for 0 to 1, 127.5,127.5 for -1 "
        "to 1, or 0,1 for 0 to 255."
    )


def _files_of_the_model(args: argparse.Namespace) -> list[Path]:
    """Returns the .tflite files that the command is given, and that of the model's run."""
    paths = [Path(args.model), Path(getattr(args, "compared", None) or args.model)]
    if run_folder.is_run_file(args.model):
        paths.append(paths[0].resolve().with_name("model.tflite"))
    return [path for path in paths if path.suffix.lower() == ".tflite" and path.is_file()]
