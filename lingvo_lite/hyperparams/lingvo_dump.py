"""Handles the keys that a Params dump from Lingvo has and ours do not."""

import warnings
from typing import Any

from lingvo_lite.hyperparams import lines, values

# These do nothing on one device in float32.
_IGNORED = {
    "activation_split_dims_mapping_list",
    "add_name_to_theta",
    "allow_implicit_capture",
    "bd_num_blocks",
    "block_dim",
    "inference_driver_name",
    "is_inference",
    "skip_lp_regularization",
    "w_dtype",
    "weight_split_dims_mapping_list",
}

# At any other value, these select a feature that we do not have.
_REQUIRED: dict[str, Any] = {
    "activation_split_dims_mapping": None,
    "apply_pruning": False,
    "child_variable_scope_override": {},
    "device_mesh": None,
    "enable_vn": False,
    "fprop_dtype": None,
    "memory": None,
    "memory_augmentation": False,
    "num_blocks_pl": [],
    "pruning_hparams_dict": None,
    "qdomain.default": None,
    "qdomain.weight": None,
    "skip_connections": None,
    "use_bd_mix": False,
    "use_block_diagonal_matmul": False,
    "use_block_diagonal_matmul_pl": [],
    "use_blocked_matmul": False,
    "vn.deterministic": None,
    "vn.global_vn": False,
    "vn.per_step_vn": False,
    "vn.scale": None,
    "vn.seed": None,
    "vn.start_step": 0,
    "vn.use_uniform_noise": False,
    "vn.weight_norm_stop_grad": True,
    "vn.weight_norm_type": None,
    "weight_split_dims_mapping": None,
    "xla_num_partitions": None,
}


def translate(entries: list[lines.Entry]) -> list[lines.Entry]:
    """Drops the keys that only Lingvo has, and refuses values that would change the result."""
    classes = [e for e in entries if e.key.split(".")[-1] == "cls"]
    if not any(entry.text.startswith("type/lingvo.core.") for entry in classes):
        return entries
    kept = []
    for entry in entries:
        with entry.blamed():
            if _is_kept(entry):
                kept.append(entry)
    _warn_of_dropped_bias({entry.key: entry.text for entry in kept})
    return kept


def _is_kept(entry: lines.Entry) -> bool:
    parts = entry.key.split(".")
    if "qdomain" in parts[:-2]:
        raise ValueError(
            "a Lingvo qdomain cannot be carried over: Lingvo applies batch norm twice in a "
            "quantized convolution, and the weights depend on it. Dump the float model instead."
        )
    for name in (".".join(parts[-2:]), parts[-1]):
        if name in _REQUIRED:
            if entry.text != values.spell(_REQUIRED[name]):
                raise ValueError(
                    f"{entry.text:.80} selects a Lingvo feature that lingvo_lite does not have. "
                    f"Only {values.spell(_REQUIRED[name])} is supported."
                )
            return False
    return parts[-1] not in _IGNORED


def _warn_of_dropped_bias(texts: dict[str, str]) -> None:
    for key in texts:
        prefix = key.removesuffix("has_bias")
        flags = ("has_bias", "batch_norm", "bn_fold_weights")
        if key != prefix and all("True" in texts.get(prefix + flag, "") for flag in flags):
            warnings.warn(
                f"{key} is set along with folded batch norm. Lingvo leaves that bias out of the "
                "output and lingvo_lite adds it, so weights trained in Lingvo give shifted "
                "results. For Lingvo's results, set the weight `b` to zero after loading.",
                stacklevel=5,
            )
