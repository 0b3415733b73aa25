"""Every core's kernels give TFLite Micro's bytes, and stay inside their memory."""

import pytest

from tests.codegen import random_layers
from tests.codegen.cores import assert_equals_micro, needs_tools

pytestmark = needs_tools
CPUS = ["cortex-m3", "cortex-m4", "cortex-m55"]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("kind", random_layers.KINDS)
def test_random_layers(kind, cpu, tmp_path):
    count = 20 if kind in ("conv", "depthwise") else 8
    assert_equals_micro(random_layers.separate_layers(kind, CPUS.index(cpu), count), cpu, tmp_path)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("seed", range(2))
def test_random_chains(seed, optimize, cpu, tmp_path):
    assert_equals_micro(random_layers.chains(10 * seed + CPUS.index(cpu)), cpu, tmp_path, optimize)
