import keras
import numpy as np
import pytest

import lingvo_lite as ll
from tests.helpers import ROOT, chain, make, noise, snr_db


@pytest.mark.parametrize(("settings", "settles"), [({}, True), ({"bn_decay": 0.999}, False)])
def test_the_default_statistics_settle_in_a_short_fit(settings, settles):
    conv = make(ll.layers.Conv2DLayer, filter_shape=(1, 1, 2, 4), **settings)
    model, x = chain((4, 4, 2), conv), 5 + 3 * noise(16, 4, 4, 2)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(
        np.tile(x, (60, 1, 1, 1)), noise(960, 4, 4, 4), batch_size=16, shuffle=False, verbose=0
    )
    assert (snr_db(model(x), model(x, training=True)) > 25) == settles


def test_stored_params_keep_their_own_decay():
    text = (ROOT / "tests/released/format_1_additions/conformer.txt").read_text()
    assert ll.Params.Load(text).layers[1].conv_norm_layer_tpl.decay == 0.999
    config = make(ll.layers.BatchNormLayer).get_config()
    assert "decay : 0.9\n" in config["params"], "a saved layer spells out its default"
