"""Writes conformer.zip: what Lingvo's LayerNorm and LConvLayer compute, with their checkpoints.

Run it with Python 3.10 and `lingvo==0.13.1`, in an environment of its own.
"""

import shutil
import tempfile
from pathlib import Path

import lingvo.compat as tf
import numpy as np
from lingvo.core import cluster_factory, conformer_layer, layers

SHAPE = (2, 7, 4)
NORM = layers.LayerNorm.Params().Set(input_dim=4)
LCONV = conformer_layer.LConvLayer
CASES = {
    "norm": NORM,
    "norm-direct": NORM.Copy().Set(direct_scale=True, epsilon=0.1, use_fused_layernorm=True),
    "norm-rms": NORM.Copy().Set(center=False, bias=False),
    "lconv": LCONV.CommonParams(4, 4),
    "lconv-causal": LCONV.CommonParams(4, 3, is_causal=True),
    "lconv-split": LCONV.Params().Set(
        input_dim=4,
        kernel_size=3,
        is_causal=True,
        split_act_gated_linear_start=True,
        glu_activation="TANH",
        conv_activation="RELU",
        conv_norm_layer_tpl=layers.LayerNorm.Params(),
        **{"depthwise_conv_tpl.bias": True, "depthwise_conv_tpl.dilation_rate": (2, 1)},
    ),
}


def record(params, folder):
    rng = np.random.default_rng(0)
    arrays = {key: rng.standard_normal(SHAPE, np.float32) for key in ("x", "dy")}
    with tf.Graph().as_default(), tf.Session() as session:
        layer, x = params.Instantiate(), tf.constant(arrays["x"])
        inputs = [x]
        if params.cls is LCONV:
            arrays["paddings"] = np.float32([[0] * 7, [0] * 5 + [1] * 2])
            inputs.append(tf.constant(arrays["paddings"]))
        results = {}
        for key, do_eval in (("eval_y", True), ("train_y", False)):
            with cluster_factory.SetEval(do_eval):
                results[key] = tf.nest.flatten(layer.FPropDefaultTheta(*inputs))[0]
        sources = {"x": x, **{v.op.name: v for v in tf.trainable_variables()}}
        gradients = tf.gradients(results["train_y"], list(sources.values()), arrays["dy"])
        results.update({f"grad/{key}": g for key, g in zip(sources, gradients, strict=True)})
        session.run(tf.global_variables_initializer())
        variables = layer.vars.Flatten()
        for variable in variables:
            low = 0.5 if "variance" in variable.name else -1
            variable.load(rng.uniform(low, 1, variable.shape.as_list()))
        tf.train.Saver(variables).save(
            session, str(folder / "ckpt"), write_meta_graph=False, write_state=False
        )
        arrays["eval_y"] = session.run(results.pop("eval_y"))
        arrays.update(session.run(results))
    np.savez(folder / "arrays.npz", **arrays)
    (folder / "params.txt").write_text(params.ToText())


if __name__ == "__main__":
    tf.disable_eager_execution()
    with tempfile.TemporaryDirectory() as root:
        for name, params in CASES.items():
            (Path(root) / name).mkdir()
            record(params.Copy().Set(name="layer"), Path(root) / name)
        shutil.make_archive(str(Path(__file__).with_name("conformer")), "zip", root)
