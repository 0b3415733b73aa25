"""Checks the JSON record that an export of ours leaves in its file."""

import json
from typing import Any

from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Shape, leaves
from lingvo_lite.hyperparams.checks import is_whole

FORMAT_VERSION = 1
_MOST_LEVELS = 64


def check(text: bytes, inputs: list[Shape], outputs: list[Shape]) -> None:
    """Raises a ValueError if the record is damaged, or describes other inputs and outputs."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError("its lingvo_lite metadata is no JSON object")
    _require(is_whole(record.get("format"), 1), record, "format")
    if record["format"] > FORMAT_VERSION:  # It is refused when something needs it.
        return
    _require(isinstance(record.get("precision", ""), str), record, "precision")
    _require(isinstance(record.get("independent_rows", True), bool), record, "independent_rows")
    for side, shapes in (("inputs", inputs), ("outputs", outputs)):
        _require(side not in record or _is_nest(record[side], len(shapes)), record, side)
    if "stream" in record:
        _require(isinstance(record["stream"], dict), record, "stream")
        _check_stream(record["stream"], inputs, outputs)


def _check_stream(stream: dict[str, Any], inputs: list[Shape], outputs: list[Shape]) -> None:
    states: Any = stream.get("states")
    _require(is_whole(states, 0) and states < min(len(inputs), len(outputs)), stream, "states")
    given, returned = len(inputs) - states, len(outputs) - states
    _require(inputs[given:] == outputs[returned:], stream, "states")
    _require(all(len(shape) > 1 and None not in shape for shape in inputs), stream, "inputs")
    _require(_is_nest(stream.get("inputs"), given), stream, "inputs")
    _require(_is_nest(stream.get("outputs"), returned), stream, "outputs")
    frames, timed = stream.get("frames"), stream.get("timed")
    _require(is_whole(frames, 1) and all(x[1] == frames for x in inputs[:given]), stream, "frames")
    holds = (
        isinstance(timed, list)
        and len(timed) == returned
        and all(isinstance(flag, bool) for flag in timed)
        and all(len(shape) > flag for shape, flag in zip(outputs, timed, strict=False))
    )
    _require(holds, stream, "timed")


def _is_nest(nest: Any, count: int) -> bool:
    """Whether `nest` holds `count` names, in lists and dicts that are not absurdly deep."""
    level = [nest]
    for _ in range(_MOST_LEVELS):
        lists = [x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)]
        if not (level := [item for items in lists for item in items]):
            names = [name for _, name in leaves(nest)]
            return len(names) == count and all(isinstance(name, str) for name in names)
    return False


def _require(holds: bool, record: dict[str, Any], key: str) -> None:
    if not holds:
        raise UserError(
            f"its lingvo_lite metadata has {key}={record.get(key)!r:.80}, which does not fit it"
        )
