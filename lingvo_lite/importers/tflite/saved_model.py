"""Sends a TensorFlow SavedModel through the converter, for a float file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from lingvo_lite.common import files, wording
from lingvo_lite.common.errors import UserError

_DEFAULT = "serving_default"
# These ops reach outside the model: to files, to the network, or to Python.
_REACHES_OUT = re.compile(
    r"Save.*|MergeV2Checkpoints|.*(File|PyFunc|Dataset|Reader|Writer|Rpc|Dump).*|"
    r"Print.*|Debug.*|Write.*|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping"
)


def convert(folder: Path, batch_size: int | None) -> bytes:
    """Returns a file with the default signature. A model with a loop gets `batch_size`."""
    _require_self_contained(folder)
    try:
        loaded = tf.saved_model.load(str(folder), tags=["serve"])
    except Exception as error:  # A damaged folder fails in the way of whichever part reads it.
        raise UserError(
            f"TensorFlow cannot load the SavedModel '{folder}': {error!s:.300}\nCopy the whole "
            "folder again, with its variables."
        ) from None
    names = list(loaded.signatures)
    if _DEFAULT not in names and len(names) != 1:
        raise UserError(
            f"The SavedModel '{folder}' has the signatures {names!r:.200}, and an export needs "
            f"one. Save it again with signatures={{{_DEFAULT!r}: function}}."
        )
    name = _DEFAULT if _DEFAULT in names else names[0]
    try:
        return bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder), [name]).convert())
    except Exception:  # The converter's own error class is private.
        # It has builtin ops for a loop over frames only if the batch size is fixed.
        return _with_batch_size(folder, loaded, loaded.signatures[name], batch_size or 1)


def _with_batch_size(folder: Path, loaded: Any, signature: Any, batch_size: int) -> bytes:
    try:
        specs = {
            name: tf.TensorSpec(
                [n or batch_size for n in spec.shape[:1]] + spec.shape[1:], spec.dtype, name
            )
            for name, spec in signature.structured_input_signature[1].items()
        }
        function = tf.function(lambda **inputs: signature(**inputs), autograph=False)
        concrete = function.get_concrete_function(**specs)
        return bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete], loaded).convert())
    except Exception as error:
        needed = sorted(set(re.findall(r"'(tf\.\w+)' op", str(error))))
        reason = f"it needs {', '.join(needed)}" if needed else str(error).strip()[:300]
        raise UserError(
            f"The SavedModel '{folder}' cannot be expressed in TFLite's builtin ops: {reason}. "
            "Save the model again without that part, and with a fixed length for any loop."
        ) from None


def _require_self_contained(folder: Path) -> None:
    """Loading runs parts of the stored program, so that must do nothing but compute."""
    try:
        saved = saved_model_pb2.SavedModel.FromString(files.read(folder / "saved_model.pb"))
    except DecodeError:
        raise UserError(f"The SavedModel '{folder}' is damaged. Copy it again.") from None
    used = {op for meta_graph in saved.meta_graphs for op in _ops_that_may_run(meta_graph)}
    if outside := sorted(filter(_REACHES_OUT.fullmatch, used)):
        raise UserError(
            f"The SavedModel '{folder}' has the ops {wording.first_few(outside, 6)}, which use "
            "files or run other code, so it was not loaded. Save the model again without them."
        )


def _ops_that_may_run(meta_graph: Any) -> Iterator[str]:
    """Yields all that can be reached from anything but the model's own op for saving."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {f.signature.name: f.node_def for f in meta_graph.graph_def.library.function}
    objects = meta_graph.object_graph_def
    waiting = [meta_graph.saver_def.restore_op_name, *objects.concrete_functions]
    for part in objects.nodes:
        waiting += [*part.function.concrete_functions]
        waiting.append(part.bare_concrete_function.concrete_function_name)
    for signature in meta_graph.signature_def.values():
        waiting += [tensor.name for tensor in signature.outputs.values()]
    for key in ("legacy_init_op", "saved_model_main_op", "table_initializer"):
        if key in meta_graph.collection_def:
            waiting += meta_graph.collection_def[key].node_list.value
    seen = set()
    while waiting:
        name = waiting.pop().lstrip("^").partition(":")[0]
        if name in seen:
            continue
        seen.add(name)
        waiting += nodes[name].input if name in nodes else []
        for node in [*functions.get(name, []), *([nodes[name]] if name in nodes else [])]:
            yield node.op
            called = (f for attr in node.attr.values() for f in (attr.func, *attr.list.func))
            waiting += [node.op, *(function.name for function in called)]
