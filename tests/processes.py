"""Running work in a child process, and killing it there."""

import multiprocessing
import os
import signal
import sys


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    return child.exitcode


def killed_at(step, work, *arguments, **options):
    """SIGKILL `work` just before its `step`-th change to the file system. False if it finishes."""

    def watched():
        steps, parent = iter(range(step)), os.getpid()

        def audit(event, _):
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            if is_change and os.getpid() == parent and next(steps, None) is None:
                os.kill(parent, signal.SIGKILL)

        sys.addaudithook(audit)
        work(*arguments, **options)

    code = in_child(watched)
    assert code in (0, -signal.SIGKILL)
    return code != 0
