"""Ending a packing worker that is stuck, or whose parent has gone.

Long loops note their progress, so a long video is never taken for a hang. The alarm's default
action ends the process even while it is inside a decoder.
"""

import os
import signal

_patience_seconds = 0
_parent = 0


def follow(parent: int) -> None:
    global _parent
    _parent = parent


def allow(seconds: int) -> None:
    """Allow `seconds` between signs of progress. 0 allows any time."""
    global _patience_seconds
    _patience_seconds = seconds
    signal.alarm(seconds)


def note_progress() -> None:
    if _parent:
        if os.getppid() != _parent:
            os._exit(1)
        signal.alarm(_patience_seconds)
