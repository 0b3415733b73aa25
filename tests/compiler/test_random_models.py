import pytest

import lingvo_lite as ll
from tests.compiler.random_models import random_model
from tests.helpers import assert_close, inputs_for


@pytest.mark.parametrize("seed", range(40))
def test_keras_the_optimized_model_and_the_file_agree(seed, path):
    model = random_model(seed)
    x = inputs_for(model)
    ll.export(model, path, batch_size=None if seed % 5 == 0 else 1)
    assert_close(ll.Runner(path)(x), model(x))
    assert_close(ll.optimize(model)(x), model(x))
