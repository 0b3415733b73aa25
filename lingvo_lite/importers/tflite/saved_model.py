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
from lingvo_lite.compiler.converter.convert import cause_of

_DEFAULT = "serving_default"
# These ops reach outside the model: to files, to the network, or to Python.
_REACHES_OUT = re.compile(
    r"Save.*|MergeV2Checkpoints|.*(File|PyFunc|Dataset|Reader|Writer|Rpc|Dump).*|"
    r"Print.*|Debug.*|Write.*|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping"
)


def convert(folder: Path) -> bytes:
    """Returns a file with the default signature, or with the only one."""
    meta_graph = _served(folder)
    used = set(_ops_that_may_run(meta_graph))
    if outside := sorted(filter(_REACHES_OUT.fullmatch, used)):
        raise UserError(
            f"The SavedModel '{folder}' has the ops {wording.first_few(outside, 6)}, which use "
            "files or run other code, so it was not loaded. Save the model again without them."
        )
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if _DEFAULT not in names and len(names) != 1:
        raise UserError(
            f"The SavedModel '{folder}' has the signatures {names!r:.200}, and an export needs "
            f"one. Save it again with signatures={{{_DEFAULT!r}: function}}."
        )
    try:
        converter = tf.lite.TFLiteConverter.from_saved_model(
            str(folder), [_DEFAULT] if _DEFAULT in names else names
        )
    except Exception as error:  # A damaged folder fails in the way of whichever part reads it.
        raise UserError(
            f"TensorFlow cannot load the SavedModel '{folder}': {error!s:.300}\nCopy the whole "
            "folder again, with its variables."
        ) from None
    # Without this, a loop over frames needs Flex ops under an open batch size.
    converter._experimental_default_to_single_batch_in_tensor_list_ops = True
    try:
        return bytes(converter.convert())
    except Exception as error:  # The converter's own error class is private.
        raise UserError(
            f"The SavedModel '{folder}' cannot be expressed in TFLite's builtin ops: "
            f"{cause_of(error)}. Save the model again without that part, and with a fixed length "
            "for any loop."
        ) from None


def _served(folder: Path) -> Any:
    try:
        saved = saved_model_pb2.SavedModel.FromString(files.read(folder / "saved_model.pb"))
    except DecodeError:
        raise UserError(f"The SavedModel '{folder}' is damaged. Copy it again.") from None
    for meta_graph in saved.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == {"serve"}:
            return meta_graph
    raise UserError(
        f"The SavedModel '{folder}' has no graph with the tag 'serve'. Save the model again with "
        "tf.saved_model.save."
    )


def _ops_that_may_run(meta_graph: Any) -> Iterator[str]:
    """Loading runs parts of the stored program. Only its op for saving is certain not to run."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {f.signature.name: f.node_def for f in meta_graph.graph_def.library.function}
    wanted = [meta_graph.saver_def.restore_op_name]
    for signature in meta_graph.signature_def.values():
        wanted += [tensor.name for tensor in signature.outputs.values()]
    for key in ("legacy_init_op", "saved_model_main_op", "table_initializer"):
        if key in meta_graph.collection_def:
            wanted += meta_graph.collection_def[key].node_list.value
    called = list(meta_graph.object_graph_def.concrete_functions)
    while wanted or called:
        if called:
            reached = functions.pop(called.pop(), [])
        else:
            node = nodes.pop(wanted.pop().lstrip("^").partition(":")[0], None)
            reached = [node] if node else []
            wanted += node.input if node else []
        for node in reached:
            yield node.op
            named = (f for attr in node.attr.values() for f in (attr.func, *attr.list.func))
            called += [node.op, *(function.name for function in named)]
