"""Handles the keys that a Params dump from Lingvo has and ours do not."""

from typing import Any

from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams import lines, values

# These do nothing on one device in float32.
_IGNORED = {
    "activation_split_dims_mapping_list",
    "adapter_pos",
    "add_name_to_theta",
    "allow_attention_summaries",
    "allow_implicit_capture",
    "bd_num_blocks",
    "block_dim",
    "block_mask_size",
    "enable_scaling_code_motion",
    "freq_noise_warmup_steps",
    "gaussian_noise",
    "inference_driver_name",
    "inference_step_max_length",
    "is_inference",
    "minimize_state_size",
    "moe_expert_id_field_name",
    "remat",
    "skip_lp_regularization",
    "stack_height",
    "time_warp_bound",
    "time_warp_max_frames",
    "use_3d_recurrent_state",
    "use_input_dependent_random_seed",
    "w_dtype",
    "weight_split_dims_mapping_list",
}

# At any other value, these select a feature that we do not have.
_REQUIRED: dict[str, Any] = {
    "activation_split_dims_mapping": None,
    "activation_split_dims_mapping.bld": None,
    "activation_split_dims_mapping.blf": None,
    "activation_split_dims_mapping.blnh": None,
    "adapter_tpl": None,
    "apply_pruning": False,
    "atten_extra_logit": None,
    "attn_add_memory": False,
    "block_mask_prob": 0.0,
    "child_variable_scope_override": {},
    "device_mesh": None,
    "domain_ids": [0],
    "enable_ctx_post_proj": True,
    "enable_qk_proj_in_onestep": False,
    "enable_qkv_proj_in_onestep": False,
    "enable_shaped_attention": False,
    "enable_value_proj": True,
    "enable_vn": False,
    "fflayer_task_ids": "",
    "force_consistent_probs_shape": False,
    "fprop_dtype": None,
    "freq_noise_max_stddev": 0.0,
    "freq_warp_max_bins": 0,
    "input_proj_bias_rank_3": False,
    "list_regex_dtypes": [],
    "make_output_proj_no_op": False,
    "memory": None,
    "memory_augmentation": False,
    "memory_tpl": None,
    "num_blocks_pl": [],
    "num_kv_heads": None,
    "num_tasks": 0,
    "packed_input": False,
    "partial_conv": False,
    "primer_hybrid_norm": False,
    "pruning_hparams_dict": None,
    "qdomain.default": None,
    "qdomain.weight": None,
    "query_first_n": None,
    "query_stride": 1,
    "residual_droppath_prob": 0.0,
    "rope_tpl": None,
    "skip_connections": None,
    "time_warp_max_ratio": 0.0,
    "unstack": False,
    "use_bd_mix": False,
    "use_block_diagonal_matmul": False,
    "use_block_diagonal_matmul_pl": [],
    "use_blocked_matmul": False,
    "use_mqa": False,
    "use_noise": False,
    "use_scale_invariant_atten": False,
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
    "window_size": 0,
    "xla_num_partitions": None,
}

# Parts of the keys and class names that belong to features which we do not have.
_FEATURES = {
    "MoE": "mixtures of experts",
    "adapter_tpl.": "adapters",
    "Funnel": "funnels",
    "Chunkwise": "chunks",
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
    for entry in classes:
        with entry.blamed():
            _refuse_features(entry)
    kept = []
    for entry in entries:
        with entry.blamed():
            if entry.key.endswith("depthwise_conv_tpl.cls") and entry.text in _BARE_CONVOLUTIONS:
                kept += _as_our_convolution(entry)
            elif _is_kept(entry):
                kept.append(entry)
    texts = {entry.key: entry.text for entry in kept}
    return [e._replace(text="False") if _is_idle_bias(e.key, texts) else e for e in kept]


def _refuse_features(entry: lines.Entry) -> None:
    for mark, feature in _FEATURES.items():
        if entry.text.startswith("type/lingvo.") and mark in f"{entry.key} {entry.text}":
            raise UserError(
                f"{entry.text:.100} asks for {feature}, which lingvo_lite does not have. Train "
                "the model without them."
            )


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
    if "pos_atten_logits_tpl" in parts:  # That layer has no weights and no settings of its own.
        return False
    # A convolution's bias always starts at zero here, which a trained one does not mind.
    return parts[-1] not in _IGNORED and parts[-3:-1] != ["depthwise_conv_tpl", "bias_init"]


def _is_idle_bias(key: str, texts: dict[str, str]) -> bool:
    """Whether `key` asks for a bias that Lingvo leaves out, as it does with folded batch norm."""
    prefix = key.removesuffix("has_bias")
    flags = ("has_bias", "batch_norm", "bn_fold_weights")
    return key != prefix and all(texts.get(prefix + flag) == "True" for flag in flags)
