"""The one sentence for a profile in which nothing is wrong, or which cannot tell."""

from __future__ import annotations

from collections.abc import Sequence

from coordinator.findings.finding import Finding
from coordinator.findings.overhead import is_users
from coordinator.findings.spot_wording import who
from coordinator.findings.spots import Spots
from coordinator.profile.model import ProfileData
from coordinator.profile.waits.routes import NO_REQUESTS, NOT_SAMPLED, has_unread_work
from coordinator.profile.wording import counted, harmless

_LEAST_SAMPLES = 20  # of one thread
_UNREAD = "There is no answer: part of the job could not be read. Mend the problems below, and ask again."
_LARGE = 0.3  # of the job's time


def verdict(profile: ProfileData, findings: Sequence[Finding]) -> str:
    """Empty if a finding other than a hotspot says what to change, or if there was nothing to sample."""
    if any(each.kind != "hotspot" for each in findings):
        return ""
    if not profile.columns.rows.size:
        return _UNREAD * has_unread_work(profile)
    spots = profile.derived(Spots)
    jobs = round(profile.seconds * 1e6 / spots.job_micros) if spots.job_micros else 1
    if (ticks := round(profile.seconds / profile.interval)) < _LEAST_SAMPLES:
        return f"With {counted(ticks, 'sample')} of each thread it is too early to tell. Ask for 5 s or more."
    if (unseen := spots.share(lambda chain: chain[-1].mark == NOT_SAMPLED) / jobs) > _LARGE:
        remedy = (
            "Mend the problems below, and ask again." if profile.problems else "Ask again while the job runs."
        )
        return f"Nothing stands out, but {unseen:.0%} of the job's time was not sampled. {remedy}"
    idle = spots.share(lambda chain: chain[-1].mark == NO_REQUESTS)
    own = spots.grouped(lambda chain, place: place.frame if is_users(profile, chain) else None)
    rays = max(1 - idle - unseen - sum(spot.share for spot in own) / jobs, 0.0)
    if not own and has_unread_work(profile):
        return _UNREAD
    if not own:
        return (
            "None of your code was seen at work: the time goes to Ray, to starting workers, or to work"
            " outside this profile. Ask for the whole job, and for a longer window."
        )
    if rays > 0.5 and profile.is_recording is False:
        return (
            f"It is too early to tell: {rays:.0%} of the job's time went to starting workers and to Ray."
            " Ask again, or for a longer window."
        )
    spot = own[0]
    if spot.vertex.kind == "driver" and not spot.is_running and len(profile.vertices) > 1:
        return harmless(
            f"Nothing stands out. The driver is in {spot.place.chain}, and waits for none of the work."
        )
    rest = f" For {idle:.0%} of it there is no request." * (idle >= _LARGE)
    rest += f" Another {rays:.0%} goes to starting workers and to Ray." * (rays >= _LARGE)
    return harmless(
        f"Nothing stands out. {spot.share:.0%} of the job's time goes to {who(spot)} in"
        f" {spot.place.chain}.{rest}"
    )
