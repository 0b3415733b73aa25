"""Checks the `labels` of an export, and finds the outputs that they name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.ir.graph import Graph, Tensor

Labels = Sequence[str] | Mapping[str, Sequence[str]]
"""The names of the classes in order, or such a list for each of some outputs by name."""


def by_output(labels: Labels | None, graph: Graph) -> dict[str, list[str]]:
    """Returns the labels of each output that has some."""
    if labels is None:
        return {}
    outputs = dict(zip(graph.output_interface.names, graph.outputs, strict=True))
    if isinstance(labels, Mapping):
        if not labels or not labels.keys() <= outputs.keys():
            raise UserError(
                f"labels={labels!r:.80} is a dict, so its keys must be among the outputs "
                f"{list(outputs)}. For a single output, give a list in the order of the classes."
            )
        found = {name: _checked(names) for name, names in labels.items()}
    else:
        names = _checked(labels)
        found = {_only_match(len(names), outputs): names}
    for name, names in found.items():
        _require_count(names, name, outputs[name])
    return found


def is_line(name: str) -> bool:
    """Whether `name` is one line of text that is not blank."""
    # A lone surrogate comes from a file name in another encoding, and UTF-8 cannot hold it.
    is_text = not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name)
    return is_text and name.splitlines() == [name] and not name.isspace()


def _checked(labels: Any) -> list[str]:
    names = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if not isinstance(names, list | tuple) or not names:
        raise UserError(
            f"labels={labels!r:.80} must be a list with the name of each class in order, such as "
            "['cat', 'dog']. For a text file, give `Path(file).read_text().splitlines()`."
        )
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"labels[{index}] is {name!r:.80}, but must be a name, as a string.")
        if not is_line(name):
            raise UserError(
                f"labels[{index}] is {name!r:.80}, but the file holds each label as one line of "
                "UTF-8 text. Remove the line break, or the character that is no text."
            )
    return list(map(str, names))


def _only_match(count: int, outputs: Mapping[str, Tensor]) -> str:
    if len(outputs) == 1:
        return next(iter(outputs))
    matches = [name for name, tensor in outputs.items() if count in _class_counts(tensor)]
    if len(matches) != 1:
        shapes = {name: tensor.shape for name, tensor in outputs.items()}
        raise UserError(
            f"`labels` has {count} names, which fit {len(matches) or 'none'} of the outputs "
            f"{shapes}. Say which one they are for, as in "
            f"labels={{{(matches or list(outputs))[0]!r}: [...]}}."
        )
    return matches[0]


def _class_counts(tensor: Tensor) -> list[int | None]:
    """Returns the numbers of labels that suit an output. For class ids, they are unknown."""
    if "int" in tensor.dtype:
        return []
    sizes = tensor.shape[1:] or (1,)
    if sizes[1:] == (1, 1):  # A classifier with its channels first may keep its pooled axes.
        return [sizes[0], 1]
    return [sizes[-1]]


def _require_count(labels: list[str], name: str, tensor: Tensor) -> None:
    counts = _class_counts(tensor)
    if not counts or len(labels) in counts:
        return
    count = counts[0]
    remedy = "Give one name for each class, in order."
    if count == 1 and len(labels) == 2:
        remedy = f"A single score is that of the second class, so give only {labels[1:]!r:.80}."
    elif len(labels) in tensor.shape[1:-1]:
        remedy = "Labels name the last axis, so make that the axis of the classes."
    raise UserError(
        f"`labels` has {len(labels)} names, from {labels[0]!r:.80} to {labels[-1]!r:.80}, but "
        f"output {name!r} of shape {tensor.shape} needs {count or 'a fixed number'}. {remedy}"
    )
