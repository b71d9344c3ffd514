"""Tells a level that keeps growing from one that is borrowed, rises once, or levels off.

All of it is judged on the floor: at each time, the lowest that the level ever is from then on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.gauges import Curve

_LEAST_SECONDS = 2.9
_LEAST_PART = 0.25  # of the curve's time
_LEAST_RISES = 4
_LEVELS = 50  # into which the growth is divided. Reaching a new one is a rise
_LARGEST_RISE = 0.45  # of the growth
_SLOWING = 0.7  # the pace of the second half beside the first, over the whole curve
_QUICKENING = 4.0
_ENOUGH_POINTS = 24  # for a median to see through wide swings
_MOST_POINTS = 128
_BEGINNINGS = (0.0, 0.1, 0.2, 0.35, 0.5, 0.65)  # of the curve's time. What comes before may be a start-up


class Trend(NamedTuple):
    start: float  # seconds into the window
    end: float
    low: int  # the floor at those times
    high: int
    rate: float  # a second


def trend_of(curve: Curve, least: float) -> Trend | None:
    """The longest stretch up to the curve's end over which it grows evenly, and by `least` or more."""
    if len(curve.times) < _LEAST_RISES:
        return None
    times, end = curve.times, float(curve.times[-1])
    floor = np.minimum.accumulate(curve.low[::-1])[::-1]
    # What has been given back before may be given back again. So with much of that, only troughs count.
    lent = curve.high[:-1] - floor[1:]
    for part in _BEGINNINGS:
        first, stop = round(part * len(times)), len(times)
        if 2 * lent.max() > floor[-1] - floor[first]:
            if len(times) >= _ENOUGH_POINTS:
                return _between_envelopes(curve, least)
            stop = int(np.flatnonzero(2 * lent >= lent.max())[-1]) + 2
        found = _even_rise(times[first:stop], floor[first:stop], end, end - times[0])
        if found and found.high - found.low >= least:
            is_noisy = len(times) >= _ENOUGH_POINTS and 10 * lent.max() > found.high - found.low
            return (
                found._replace(rate=max(_slope(curve.during(found.start, math.inf)), found.rate / 2))
                if is_noisy
                else found
            )
    return None


def _between_envelopes(curve: Curve, least: float) -> Trend | None:
    """For a level that swings widely. Ticks miss many troughs, so the floor alone would rise in jumps."""
    for part in _BEGINNINGS[:3:2]:
        own = curve.during(curve.times[round(part * len(curve.times))], math.inf)
        start, end, rate = float(own.times[0]), float(own.times[-1]), _slope(own)
        growth, middle = rate * (end - start), (start + end) / 2
        if growth < least:
            continue
        early, late = _slope(own.during(start, middle)), _slope(own.during(middle, math.inf))
        lows = [each.min() for each in np.array_split(own.low, 3)]
        highs = [each.max() for each in np.array_split(own.high, 3)]
        # Troughs may be missed in any third, and so may peaks, but hardly both.
        both_rise = min(lows[2] - lows[0], highs[2] - highs[0]) >= growth / 8
        one_is_even = max(np.diff(lows).min(), np.diff(highs).min()) >= growth / 5
        if both_rise and one_is_even and 0 < _SLOWING * early <= late <= 2 * early:
            low = round(float((own.low - rate * (own.times - start)).min()))
            return Trend(start, end, low, low + round(growth), rate)
    return None


def _slope(curve: Curve) -> float:
    """Theil and Sen's: the median over pairs of points, here those that are far apart."""
    step = -(-len(curve.times) // _MOST_POINTS)
    times, levels = curve.times[::step], np.stack([curve.low[::step], curve.high[::step]])
    before, after = np.triu_indices(len(times), max(len(times) // 4, 1))
    return float(np.median((levels[:, after] - levels[:, before]) / (times[after] - times[before])))


def _even_rise(times: Array, floor: Array, end: float, whole_seconds: float) -> Trend | None:
    if len(floor) < _LEAST_RISES or floor[-1] == floor[0]:
        return None
    rises = np.flatnonzero(np.diff((floor - floor[0]) * _LEVELS // (floor[-1] - floor[0]))) + 1
    if len(rises) < _LEAST_RISES:
        return None
    times, floor = times[rises], floor[rises]
    seconds, gaps = times[-1] - times[0], np.diff(times)
    if seconds < max(_LEAST_SECONDS, _LEAST_PART * whole_seconds):
        return None
    has_stopped = end - times[-1] > max(1.5 * np.quantile(gaps, 0.8), 0.05 * seconds, 0.6)
    if has_stopped or np.diff(floor).max() > _LARGEST_RISE * (floor[-1] - floor[0]):
        return None
    middle = 1 + int(np.abs(times[1:-1] - times[0] - seconds / 2).argmin())
    early = (floor[middle] - floor[0]) / (times[middle] - times[0])
    late = (floor[-1] - floor[middle]) / (times[-1] - times[middle])
    # A cache slows down all along, so a part of its curve slows less than the whole.
    if not _SLOWING ** (seconds / whole_seconds) <= late / early <= _QUICKENING:
        return None
    return Trend(
        float(times[0]),
        float(times[-1]),
        int(floor[0]),
        int(floor[-1]),
        float((floor[-1] - floor[0]) / seconds),
    )
