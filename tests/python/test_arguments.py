"""A slip in an argument is an Error that names it, and is never taken for something else."""

import datetime

import numpy as np
import pandas as pd
import pytest

import segreduce
from tests.python.support import refused

CALL = {"values": [1, 2], "op": "sum", "fixed_length": 2}
NO_FLAGS = ["z", "False", "", 2, 0.5, [True], np.array([True, False])]
NO_SECONDS = [True, "1", 1j, np.timedelta64(5, "m"), datetime.timedelta(1), [1]]
NO_INTEGERS = [True, "0", 1.0, [0]]


def cases(**slips):
    return [(option, slip) for option, values in slips.items() for slip in values]


@pytest.mark.parametrize(
    ("option", "slip"),
    cases(
        keep=NO_FLAGS,
        skip_nan=NO_FLAGS,
        progress=NO_FLAGS,
        ttl=NO_SECONDS,
        device=NO_INTEGERS,
        fixed_length=[True, "2"],
        ddof=[None, "1", 0.5],
        skipna=[True],
    ),
)
def test_a_slip_in_reduce(client, option, slip):
    with refused("INVALID_ARGUMENT", option):
        client.reduce(**CALL | {option: slip})
    [error] = client.reduce_many([CALL | {option: slip}])
    assert option in error.message
    assert client.buffers() == []


@pytest.mark.parametrize(
    ("option", "slip"),
    cases(replace=NO_FLAGS, progress=NO_FLAGS, ttl=NO_SECONDS, device=NO_INTEGERS),
)
def test_a_slip_in_upload_replaces_nothing(client, option, slip):
    with client.upload([1], "t") as old:
        with refused("INVALID_ARGUMENT", option):
            client.upload([2], "t", **{"replace": True, option: slip})
        assert old.read() == 1


@pytest.mark.parametrize(
    ("option", "slip"),
    cases(
        address=[50051, b"a:1", ["a:1", None], "a:0", "a:65536"],
        timeout=NO_SECONDS,
        retries=[None, "3", 1.5],
        token=[b"secret", 7],
        tls=["no", "ca.pem"],
        tls_ca=[7, "a\0b"],
        tls_server_name=[7],
    ),
)
def test_a_slip_in_the_client(option, slip):
    with pytest.raises(segreduce.Error, match=option) as caught:
        segreduce.Client(**{option: slip})
    assert "secret" not in str(caught.value)


def test_other_slips(client, daemon):
    with client.upload([1, 2]) as buffer:
        for words, slip in [
            ("at must", lambda: buffer.write([1], at=True)),
            ("progress", lambda: buffer.write([1], progress="no")),
            ("progress", lambda: buffer.read(progress="no")),
            ("range of rows", lambda: buffer[0.5:]),
            ("name must", lambda: client.buffer(7)),
            ("name must", lambda: client.upload([1], b"t")),
            ("not among", lambda: client.upload([1], server=["a:1"])),
            ("list of calls", lambda: client.reduce_many(CALL)),
            ("list of calls", lambda: client.reduce_many(None)),
            ("pair", lambda: client.reduce([1], "sum", ranges=np.array(0))),
            ("fill", lambda: client.reduce(**CALL, fill=np.timedelta64(1, "s"))),
            ("token", segreduce.Client(daemon.address, token=lambda: None).devices),
        ]:
            with pytest.raises(segreduce.Error, match=words):
                slip()


def test_an_unknown_option_is_a_type_error_too(client):
    with pytest.raises(TypeError, match="no option 'offset'; it has offsets"):
        client.reduce([1], "sum", offset=[0, 1])


def test_what_means_true_or_false_is_taken(client, daemon):
    for true, false in [(np.True_, np.False_), (1, 0), (True, None)]:
        assert client.reduce(**CALL, keep=false) == 3
        with client.reduce([1, np.nan], "sum", fixed_length=2, keep=true, skip_nan=true) as kept:
            assert kept.read() == 1
    assert segreduce.Client(daemon.address, timeout=1e30).reduce(**CALL) == 3


@pytest.mark.parametrize(
    ("change", "reason", "advice"),
    [
        ({"values": "items"}, "SHAPE_MISMATCH", "pass client.buffer(name)"),
        ({"by": "cities"}, "UNSUPPORTED", "or client.grouping(name)"),
        ({"segment_ids": pd.Series([None, "Oslo"])}, "UNSUPPORTED", "by=client.group(keys)"),
        ({"segment_ids": np.array(["Lima", "Oslo"])}, "UNSUPPORTED", "by=client.group(keys)"),
        (
            {"values": pd.DataFrame({"units": [1], "city": ["Oslo"]})},
            "UNSUPPORTED",
            "values['city'] has text",
        ),
    ],
)
def test_text_in_the_wrong_place_gets_advice(client, change, reason, advice):
    with refused(reason, advice):
        client.reduce(**{"values": [1, 2], "op": "sum"} | change)


def test_a_bare_path_is_shown_as_an_address():
    with refused("INVALID_ARGUMENT", "write 'local:/run/segreduce/socket'"):
        segreduce.Client("/run/segreduce/socket")
