"""What the Python client's tests share."""

import re
from contextlib import contextmanager

import pytest

import segreduce

# Small enough that arrays of a few hundred kilobytes take the paths of huge ones.
SMALL_MESSAGES = ("--max-message-bytes", "64KiB")


@contextmanager
def refused(reason, words=""):
    with pytest.raises(segreduce.Error, match=re.escape(words) or None) as caught:
        yield caught
    assert caught.value.reason == reason
