"""What the Python client's tests share."""

import re
import time
from contextlib import contextmanager

import pytest

import segreduce

# Small enough that arrays of a few hundred kilobytes take the paths of huge ones.
SMALL_MESSAGE_BYTES = 64 << 10


@contextmanager
def refused(reason, words=""):
    with pytest.raises(segreduce.Error, match=re.escape(words) or None) as caught:
        yield caught
    assert caught.value.reason == reason


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
