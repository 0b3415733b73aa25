import numpy as np
import pytest
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.compiler.calibrate.patches import patches

WINDOWS = [
    None,
    ops.Window.of((3, 2)),
    ops.Window.of((3, 3), (2, 1), padding="SAME"),
    ops.Window.of((1, 1), (2, 2)),
    ops.Window.of((2, 3), (1, 2), (3, 2), [(2, 0), (1, 3)]),
    ops.Window.of((4,), (3,), padding="SAME"),
    ops.Window.of((3,), dilation=(2,), padding=[(4, 0)]),
]


@pytest.mark.parametrize("window", WINDOWS)
def test_patches_times_the_kernel_are_the_linear_part(window):
    rng, size = np.random.default_rng(0), window.size if window else ()
    weights = {"kernel": rng.standard_normal((*size, 3, 5), np.float32), "bias": np.zeros(5)}
    op = ops.Conv(window=window, **weights) if window else ops.Dense(**weights)
    x = rng.standard_normal((2, *(8, 7)[: len(size) or 1], 3), np.float32)
    want = np.reshape(op.apply(tf.constant(x), op.kernel), (-1, 5))

    rows = patches(op, x, np.arange(len(want)))
    got = rows.reshape(len(rows), -1) @ op.kernel.reshape(-1, 5)
    np.testing.assert_allclose(got, want, atol=1e-5)
    some = rng.permutation(len(rows))[:4]
    np.testing.assert_array_equal(patches(op, x, some), rows[some])
