"""A process that runs binaries for a suite. It reads a request on each line, and answers each with a line of JSON."""

import faulthandler
import gc
import json
import os
import queue
import signal
import threading
import time
import warnings
from contextlib import suppress

from ttbin.interrupts import run_interruptibly

TIDYING_SECONDS = 0.5  # from being told to end until being killed
_IDLE_SECONDS = 60  # on a cluster, a client that is killed cannot say that it is done


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    with os.fdopen(os.dup(0), "rb") as stream:
        for line in stream:
            requests.put(line)
    # The parent is gone, perhaps in the middle of a run.
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(TIDYING_SECONDS)
    os._exit(1)


def serve() -> int:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a Python kernel may print
    faulthandler.enable()
    from ttbin.testing.case import run_case

    gc.freeze()
    with suppress(queue.Empty):
        while True:
            file, options = json.loads(requests.get(timeout=_IDLE_SECONDS))
            with warnings.catch_warnings(record=True) as heard:
                result = run_case(file, options)
            print(json.dumps(result | {"warnings": [str(each.message) for each in heard]}), file=answers, flush=True)
    return 0


if __name__ == "__main__":
    os._exit(run_interruptibly(serve, lambda: 1))  # the suite waits, and freeing each object takes a while
