import os
import signal
import threading

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"runtime": "micro"}])
def test_a_child_that_is_forked_during_a_run_gets_right_results(options, path):
    ll.export(chain((64, 32), layers.Conv1D(64, 3)), path)
    runner, x = ll.Runner(path, **options), noise(50, 64, 32)
    expected, is_done, has_run = runner(x[:2]), threading.Event(), threading.Event()

    def keep_busy():
        while not is_done.is_set():
            runner(x)
            has_run.set()

    (thread := threading.Thread(target=keep_busy)).start()
    has_run.wait()
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            status = int(not np.array_equal(runner(x[:2]), expected))
        finally:
            os._exit(status)
    is_done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(runner(x[:2]), expected)
