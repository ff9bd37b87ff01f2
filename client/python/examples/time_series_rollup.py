"""Hourly and daily roll-ups of a sensor that reports at irregular times and has gaps."""

import sys

import numpy as np

import segreduce

HOUR, DAY, MONTH = 3_600, 86_400, 30 * 86_400

rng = np.random.default_rng(0)
seconds = np.sort(rng.integers(MONTH, size=500_000))
celsius = 15 + 8 * np.sin(seconds * 2 * np.pi / DAY) + rng.standard_normal(len(seconds))
celsius[rng.random(len(seconds)) < 0.01] = np.nan

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:50051"
with segreduce.Client(address) as client, client.upload(celsius) as readings:
    hours = np.searchsorted(seconds, np.arange(0, MONTH + 1, HOUR))
    hourly = client.reduce(readings, ["mean", "count"], offsets=hours, skip_nan=True)
    daily = client.reduce(readings, ["min", "max"], offsets=hours[::24], skip_nan=True)

np.testing.assert_allclose(hourly["mean"][0], np.nanmean(celsius[seconds < HOUR]))
np.testing.assert_equal(daily["max"][0], np.nanmax(celsius[seconds < DAY]))
print(f"rolled {hourly['count'].sum()} readings up into {len(hourly['mean'])} hours")
print(f"the first day ran from {daily['min'][0]:.1f} to {daily['max'][0]:.1f} degrees")
