"""Writes layers.md from the layers' own definitions: python docs/make_layers.py"""

import inspect
from pathlib import Path

import lingvo_lite as ll
from lingvo_lite.hyperparams import tree, values
from lingvo_lite.layers.base import BaseLayer

INTRODUCTION = """\
# Layers

<!-- Written by make_layers.py. -->

Each class in `ll.layers` gives a `keras.layers.Layer`, by `Params().Set(...).Instantiate()`. That
works in Sequential, Functional and subclassed models, beside stock layers, under XLA and mixed
precision. `import lingvo_lite` is enough for `keras.models.load_model` to find it.

```python
import numpy as np, lingvo_lite as ll

p = ll.layers.Conv2DLayer.Params().Set(name="conv", filter_shape=(3, 3, None, 8))
layer = p.Set(filter_stride=(2, 1), causal_convolution=True).Instantiate()
x = np.ones((1, 6, 5, 2), "float32")  # batch, time, frequency, channels
y, out_paddings = layer(x, paddings=np.float32([[0, 0, 0, 0, 1, 1]]))
```

Paddings are 1 for a padded frame and 0 for a real one. Padded frames stay out of all statistics and
come out as zeros. To write a layer, see [Layers of your own](own_layers.md).

## On every layer
"""


def table(p: ll.Params, known: ll.Params) -> str:
    """Lists the parameters that `known` lacks, or has with another default."""
    lines = []
    for name, value in p.IterParams():
        if name == "cls" or (name in known and tree.equal(known.Get(name), value)):
            continue
        default = "Params" if isinstance(value, ll.Params) else f"`{values.spell(value)}`"
        text = p._docs[name].replace("|", "\\|")
        lines.append(f"| `{name}` | {default.replace('NoneType', 'None')} | {text} |\n")
    return "\n| Parameter | Default | Meaning |\n|---|---|---|\n" + "".join(lines) if lines else ""


def page() -> str:
    public = {getattr(ll.layers, name) for name in ll.layers.__all__} - {BaseLayer}
    text = INTRODUCTION + table(BaseLayer.Params(), ll.Params())
    for cls in sorted(public, key=lambda cls: cls.__name__):
        parent = next((base for base in cls.__mro__[1:] if base in public), BaseLayer)
        text += f"\n## {cls.__name__}\n\n{inspect.getdoc(cls)}\n"
        if parent is not BaseLayer:
            text += f"\nIt has the parameters of [{parent.__name__}](#{parent.__name__.lower()}).\n"
        text += table(cls.Params(), parent.Params())
    return text


if __name__ == "__main__":
    Path(__file__).with_name("layers.md").write_text(page())
