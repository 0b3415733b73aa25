"""The settings of quantization-aware training."""

from lingvo_lite import hyperparams, ops
from lingvo_lite.compiler.recipe import WEIGHT_BITS_RULE, are_weight_bits
from lingvo_lite.hyperparams.checks import Checked
from lingvo_lite.qat import layer_plan
from lingvo_lite.qat.layer_quantizer import Quantizer


class QDomain(Checked):
    """Switches on quantization-aware training, as the `qdomain.default` of a layer or a model."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define(
            "weight_bits", 8, "8, or 4 for all convolutions. A dict gives 4 or 8 by layer name."
        )
        p.Define(
            "ema_decay", 0.99, "The share of an activation's old range that a training step keeps."
        )
        p.Define("delay_start_steps", 0, "Fake quantization starts after this many training steps.")
        p.Define(
            "freeze_bn_step", None, "From this training step on, batch norm keeps its statistics."
        )
        p.Define(
            "freeze_ranges_step", None, "From this training step on, activations keep their ranges."
        )
        p.Define("float_layers", (), "Names of the layers and blocks that stay in float.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        self.params = params
        self._require(are_weight_bits(params.weight_bits), "weight_bits", WEIGHT_BITS_RULE)
        self._require_number("ema_decay", 0, 0.99999)
        self._require_count("delay_start_steps", 0)
        for key in ("freeze_bn_step", "freeze_ranges_step"):
            if params.Get(key) is not None:
                self._require_count(key, 0)
        names = params.float_layers
        holds = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        self._require(holds, "float_layers", "must be a list of layer names.")

    def kernel_quantizer(
        self, activation: str, activates_first: bool, quantizes_output: bool
    ) -> Quantizer:
        plan = layer_plan.for_kernel(activation, activates_first, quantizes_output)
        return Quantizer(self.params, plan)

    def pooling_quantizer(self, op: ops.Op) -> Quantizer:
        return Quantizer(self.params, layer_plan.for_op(op))
