"""What a layer with a `qdomain` does beyond its float computation."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingvo_lite import hyperparams, ops
from lingvo_lite.layers.base import PlainLayer
from lingvo_lite.layers.ranges import RangeLayer, grid_of, is_rounding, on_grid
from lingvo_lite.ops.fake_quant import round_weights
from lingvo_lite.tflite.builtins import BUILTINS


def make_range(domain: hyperparams.Params, **settings: Any) -> RangeLayer:
    schedule = {"delay": domain.delay_start_steps, "freeze": domain.freeze_ranges_step}
    return RangeLayer(decay=domain.ema_decay, **schedule, **settings)


def activation_places(activation: str, result: str) -> dict[str, Any]:
    """Returns the places at which an activation rounds, each with its fixed grid or None."""
    if activation in ("NONE", *ops.FUSIBLE):
        return {result: None}
    rule = BUILTINS.get(ops.ACTIVATIONS[activation].builtin or "")
    gate = {"gate": BUILTINS["LOGISTIC"].fixed} if activation in ("SWISH", "SILU") else {}
    return {"linear": None, **gate, result: rule and rule.fixed}


def _is_probability(place: str, fixed: Any) -> bool:
    """One that is rounded to 0 in training would have no gradient in a cross-entropy."""
    return place == "output" and fixed == BUILTINS["SOFTMAX"].fixed


class Quantizer(PlainLayer):
    """Counts a layer's training steps, and holds a range for each place where it rounds."""

    def __init__(self, domain: hyperparams.Params, places: dict[str, Any]) -> None:
        super().__init__(name="quantizer")
        self.domain = domain
        self.steps = self.add_weight((), "zeros", name="steps", trainable=False, aggregation="mean")
        self.ranges = {
            place: make_range(
                domain, fixed=fixed, in_training=not _is_probability(place, fixed), name=place
            )
            for place, fixed in places.items()
        }

    def round(self, place: str, x: tf.Tensor, training: bool | None) -> tf.Tensor:
        return self.ranges[place](x, training=training) if place in self.ranges else x

    def round_input(self, x: tf.Tensor, training: bool | None) -> tf.Tensor:
        """Rounds `x`, unless it was on a grid already whenever the layer was trained."""
        given = grid_of(x)
        if "input" not in self.ranges or not is_rounding() or (training and given):
            return x
        y = self.round("input", x, training)
        if given:
            is_own = self.ranges["input"].has_range()
            on_grid(y, [tf.where(is_own, *pair) for pair in zip(grid_of(y), given, strict=True)])
        return y

    def activate(self, name: str, x: tf.Tensor, place: str, training: bool | None) -> tf.Tensor:
        x = self.round("linear", x, training)
        if "gate" in self.ranges:
            return self.round(place, x * self.round("gate", tf.sigmoid(x), training), training)
        return self.round(place, ops.activate(name, x), training)

    def round_weights(
        self, weights: Sequence[Any], input_grid: Any, bits: int, training: bool | None
    ) -> Sequence[Any]:
        """Returns a kernel, with its output channels last, and a bias as the file holds them."""
        kernel, bias = weights
        rounded = round_weights(kernel, bias, input_grid and input_grid[0], bits)
        if not training or not self.domain.delay_start_steps:
            return rounded
        is_on = self.steps > self.domain.delay_start_steps
        pairs = zip(rounded, weights, strict=True)
        return [None if old is None else tf.where(is_on, new, old) for new, old in pairs]

    def count_step(self) -> None:
        self.steps.assign(self.steps + 1)

    def freezes_statistics(self) -> tf.Tensor | None:
        step = self.domain.freeze_bn_step
        return None if step is None else self.steps > step
