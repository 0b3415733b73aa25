"""Lingvo's way to call a layer, `FProp(theta, ...)`, on top of Keras's.

A Keras layer holds its own weights, so `theta` is only a view of the layer.
"""

import contextvars
import functools
import inspect
from collections.abc import Callable

import keras

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.keys import UnknownKeyError
from lingvo_lite.layers.scale_links import LinkedLayer

_IS_TRAINING = contextvars.ContextVar("is_training", default=False)


class Theta:
    """Gives a layer's variables, and the thetas of its children, by name."""

    _layer: keras.layers.Layer

    def __init__(self, layer: keras.layers.Layer, is_in_call: bool = False) -> None:
        self.__dict__.update(_layer=layer, _is_in_call=is_in_call)

    def __getattr__(self, name: str) -> object:
        value = None if name.startswith("_") else _viewed(getattr(self._layer, name, None))
        if value is None:
            own = [key for key in vars(self._layer) if not key.startswith("_")]
            known = [key for key in own if _viewed(getattr(self._layer, key)) is not None]
            raise UnknownKeyError(
                f"Layer {self._layer.name!r} has no variable or child {name!r}. "
                f"{wording.suggest(name, known)}"
            )
        return value

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        raise UserError(
            f"theta.{name} of layer {self._layer.name!r} cannot be replaced, since a layer always "
            "computes with its own weights. Pass the value as an argument."
        )


class FPropLayer(LinkedLayer):
    """A subclass implements `FProp` or `call`, and gets the other one."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "FProp" in vars(cls):
            cls.FProp = _through_keras(cls.FProp)  # type: ignore[method-assign]
            cls.call = vars(cls).get("call", FPropLayer.call)

    @property
    def theta(self) -> Theta:
        """The layer's variables and children, for `FProp`."""
        return Theta(self)

    vars = theta

    @property
    def do_eval(self) -> bool:
        """Inside `FProp`, whether the call is not one for training."""
        return not _IS_TRAINING.get()

    def FProp(self, theta: Theta, *args: object, **kwargs: object) -> object:
        """Computes the layer's outputs. `theta` holds its weights, and those of its children."""
        if not _is_in_call(theta, self):
            return self(*args, **kwargs)
        # This is `super().FProp(...)` in a subclass of a layer that implements `call`.
        calls = [vars(base).get("call") for base in type(self).__mro__]
        call = next(call for call in calls if call not in (None, FPropLayer.call))
        if call is None or call is keras.layers.Layer.call:
            raise UserError(f"Layer {self.name!r} computes nothing. Implement its FProp.")
        if "training" in inspect.signature(call).parameters:
            kwargs["training"] = not self.do_eval
        return call(self, *args, **kwargs)

    def FPropDefaultTheta(self, *args: object, **kwargs: object) -> object:
        """The same as calling the layer."""
        return self(*args, **kwargs)

    def _call_fprop(
        self, inputs: object, *args: object, training: bool | None = None, **kwargs: object
    ) -> object:
        token = _IS_TRAINING.set(bool(training))
        try:
            return self.FProp(Theta(self, is_in_call=True), inputs, *args, **kwargs)
        finally:
            _IS_TRAINING.reset(token)

    # Declared like this, a subclass may give `call` any arguments.
    call: Callable[..., object] = _call_fprop


def _through_keras(fprop: Callable[..., object]) -> Callable[..., object]:
    """Sends a call from outside through `__call__`, so that Keras builds and wires the layer."""

    @functools.wraps(fprop)
    def wrapper(self: FPropLayer, theta: Theta, *args: object, **kwargs: object) -> object:
        if _is_in_call(theta, self):
            return fprop(self, theta, *args, **kwargs)
        return self(*args, **kwargs)

    return wrapper


def _is_in_call(theta: object, layer: keras.layers.Layer) -> bool:
    """Whether Keras is calling `layer` with `theta`. Refuses a theta that is not the layer's."""
    if not isinstance(theta, Theta) or theta._layer is not layer:
        raise UserError(
            f"FProp of layer {layer.name!r} got {theta!r:.80}, which is not its own theta. Pass "
            "`layer.theta`, or `theta.<child>` to a child, or just call the layer."
        )
    return bool(theta._is_in_call)


def _viewed(value: object) -> object:
    if isinstance(value, keras.layers.Layer):
        return Theta(value)
    if isinstance(value, list) and value and isinstance(value[0], keras.layers.Layer):
        return list(map(Theta, value))
    return value if hasattr(value, "dtype") and hasattr(value, "shape") else None
