"""The program of the worker process: it runs the jobs that `worker` sends, with time limits."""

import faulthandler
import os
import pickle
import selectors
import signal
import sys
import threading
import traceback
from typing import IO

from lingvo_lite.common.errors import UserError


def serve(lifeline: int) -> None:
    """Answers requests until the parent closes our standard input, or dies."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What native code prints must not mix with the replies.
    _die_with_parent(lifeline)
    reply: object = True  # The first reply says that we have started.
    while True:
        replies.write(pickle.dumps(reply))
        replies.flush()
        if not requests.peek(1):
            return
        reply = _run_next_job(requests)


def _run_next_job(requests: IO[bytes]) -> tuple[str, object]:
    try:
        time_limit, job, arguments = pickle.load(requests)
        # This watchdog is a C thread, so it ends us even while native code holds Python's lock.
        faulthandler.dump_traceback_later(min(time_limit, threading.TIMEOUT_MAX / 2), exit=True)
        return "done", job(*arguments)
    except Exception as error:
        if isinstance(error, UserError):
            return "refused", str(error)
        return "bug", traceback.format_exc()
    finally:
        faulthandler.cancel_dump_traceback_later()


def _die_with_parent(lifeline: int) -> None:
    """Has Linux end us when the pipe closes. Elsewhere, a stuck job ends at its time limit."""
    if sys.platform == "linux":
        import fcntl

        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        selector = selectors.PollSelector()
        selector.register(lifeline, selectors.EVENT_READ)
        if selector.select(0):  # The parent died while we were starting.
            sys.exit()
