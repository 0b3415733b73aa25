"""Handles the keys that a Params dump from Lingvo has and ours do not."""

from typing import Any

from lingvo_lite.common.errors import UserError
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
    "activation_split_dims_mapping.bld": None,
    "activation_split_dims_mapping.blf": None,
    "apply_pruning": False,
    "child_variable_scope_override": {},
    "device_mesh": None,
    "enable_vn": False,
    "fprop_dtype": None,
    "memory": None,
    "memory_augmentation": False,
    "num_blocks_pl": [],
    "partial_conv": False,
    "pruning_hparams_dict": None,
    "qdomain.default": None,
    "qdomain.weight": None,
    "skip_connections": None,
    "use_bd_mix": False,
    "use_block_diagonal_matmul": False,
    "use_block_diagonal_matmul_pl": [],
    "use_blocked_matmul": False,
    "v2_padding": False,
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
    "weight_split_dims_mapping.df": None,
    "weight_split_dims_mapping.fd": None,
    "weight_split_dims_mapping.hwim": None,
    "xla_num_partitions": None,
}

# LConvLayer's convolutions, which are bare ones, and whether each is causal.
_BARE_CONVOLUTIONS = {
    "type/lingvo.core.conv_layers_with_time_padding/DepthwiseConv2DLayer": False,
    "type/lingvo.core.conv_layers_with_time_padding/CausalDepthwiseConv2DLayer": True,
}


def translate(entries: list[lines.Entry]) -> list[lines.Entry]:
    """Drops the keys that only Lingvo has, and refuses values that would change the result."""
    classes = [e for e in entries if e.key.split(".")[-1] == "cls"]
    if not any(entry.text.startswith("type/lingvo.core.") for entry in classes):
        return entries
    kept = []
    for entry in entries:
        with entry.blamed():
            if entry.key.endswith("depthwise_conv_tpl.cls") and entry.text in _BARE_CONVOLUTIONS:
                kept += _as_our_convolution(entry)
            elif _is_kept(entry):
                kept.append(entry)
    texts = {entry.key: entry.text for entry in kept}
    return [e._replace(text="False") if _is_idle_bias(e.key, texts) else e for e in kept]


def _as_our_convolution(entry: lines.Entry) -> list[lines.Entry]:
    texts = {
        "cls": "type/lingvo_lite.layers/DepthwiseConv2DLayer",
        "activation": "'NONE'",
        "batch_norm": "False",
        "causal_convolution": str(_BARE_CONVOLUTIONS[entry.text]),
    }
    prefix = entry.key.removesuffix("cls")
    return [entry._replace(key=prefix + key, text=text) for key, text in texts.items()]


def _is_kept(entry: lines.Entry) -> bool:
    parts = entry.key.split(".")
    if "qdomain" in parts[:-2]:
        raise UserError(
            "a Lingvo qdomain cannot be carried over: Lingvo applies batch norm twice in a "
            "quantized convolution, and the weights depend on it. Dump the float model instead."
        )
    for name in (".".join(parts[-2:]), parts[-1]):
        if name in _REQUIRED:
            if entry.text != values.spell(_REQUIRED[name]):
                raise UserError(
                    f"{entry.text:.80} selects a Lingvo feature that lingvo_lite does not have. "
                    f"Only {values.spell(_REQUIRED[name])} is supported."
                )
            return False
    # A convolution's bias always starts at zero here, which a trained one does not mind.
    return parts[-1] not in _IGNORED and parts[-3:-1] != ["depthwise_conv_tpl", "bias_init"]


def _is_idle_bias(key: str, texts: dict[str, str]) -> bool:
    """Whether `key` asks for a bias that Lingvo leaves out, as it does with folded batch norm."""
    prefix = key.removesuffix("has_bias")
    flags = ("has_bias", "batch_norm", "bn_fold_weights")
    return key != prefix and all(texts.get(prefix + flag) == "True" for flag in flags)
