import json

import numpy as np
import pytest
from ai_edge_litert import interpreter

import lingvo_lite as ll
from tests.helpers import RECORDINGS, ROOT, noise

FILE = RECORDINGS / "mediapipe.tflite"


def test_litert_gets_the_threads(monkeypatch, command):
    asked, real = [], interpreter.Interpreter

    def spy(**options):
        asked.append(options["num_threads"])
        return real(**options)

    monkeypatch.setattr(interpreter, "Interpreter", spy)
    x = noise(2, 4, 4, 3)
    np.testing.assert_allclose(ll.Runner(FILE)(x), ll.Runner(FILE, threads=np.int64(3))(x), 1e-5)
    ll.Stream(ROOT / "tests/released/format_1/step.tflite", threads=4)
    assert json.loads(command("bench", FILE, "--threads", 2, "--json"))[0]["threads"] == 2
    assert asked == [1, 3, 4, 2]


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, None, 10**6])
def test_threads_are_a_count(threads):
    with pytest.raises(ValueError, match="must be a whole number from 1 to 256"):
        ll.Runner(FILE, threads=threads)


def test_a_microcontroller_has_one_thread(command):
    with pytest.raises(ValueError, match="Micro runs on one thread"):
        ll.Runner(FILE, "micro", threads=2)
    assert "is for LiteRT" in command("bench", FILE, "--cpu=cortex-m4", "--threads=2", status=1)
