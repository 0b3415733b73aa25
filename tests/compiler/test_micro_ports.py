"""A file for Micro avoids what optimized ports refuse or get wrong, and keeps its results."""

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import chain, noise, snr_db

X = noise(64, 6, 6, 6)


def port_faults(path):
    """Reads the file alone, and so does not depend on the table that the exporter follows."""
    file, faults = ModelFile.read(path), []
    for op in file.operators:
        name = file.op_name(op)
        if name not in ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"):
            continue
        x, kernel = op.inputs[:2]
        is_int4, channels = file.dtype(kernel) == "int4", file.shape(x)[-1]
        is_faulty = {
            "FULLY_CONNECTED": len(file.main.tensors[kernel].quantization.scale) > 1,
            "CONV_2D": file.shape(kernel)[-1] != channels and (is_int4 or file.dtype(x) == "int16"),
            "DEPTHWISE_CONV_2D": is_int4 and channels % 2,
        }
        faults += [name] if is_faulty[name] else []
    return faults


def uneven_dense():
    model = chain(X.shape[1:], layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(3))
    model.layers[2].kernel.assign(model.layers[2].kernel * np.geomspace(1, 0.02, 5))
    return model


def grouped():
    return chain(X.shape[1:], layers.Conv2D(24, 3, groups=3), layers.Conv2D(12, 1, groups=12))


def odd_depthwise():
    depthwise = layers.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2)
    return chain(X.shape[1:], layers.Conv2D(5, 1), depthwise)


@pytest.mark.parametrize(
    ("make_model", "precision", "weight_bits"),
    [
        (uneven_dense, "int8", None),
        (uneven_dense, "int16x8", None),
        (uneven_dense, "int8", 8),
        (grouped, "int16x8", None),
        (grouped, "int8", 4),
        (odd_depthwise, "int8", 4),
    ],
)
def test_no_port_limit_is_met(make_model, precision, weight_bits, path):
    model = ll.quantize(make_model(), X, weight_bits) if weight_bits else make_model()
    ll.export(model, path, precision, X)
    assert port_faults(path)
    plain = snr_db(ll.Runner(path)(X), model(X))
    assert not ll.export(model, path, precision, X, target="micro").float_ops
    assert not port_faults(path)
    assert snr_db(ll.Runner(path, "micro")(X), model(X)) > min(plain - 3, 50)
