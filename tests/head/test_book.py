"""The bookkeeping of rounds, with a fake clock."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from coordinator.head.rounds.book import GRACE_SECONDS, LEASE_SECONDS, RoundBook
from coordinator.head.targets.plan import Plan
from coordinator.request.errors import Busy, Unavailable
from coordinator.request.limits import MAX_ROUNDS
from rayflame_workers.protocol import SampleBatch, Selection
from tests.support.clock import Clock


def plan(name="shard", most=100):
    return Plan(name, Selection(vertex=name), 0.05, most)


def reply(request, node="n1", sequence=0, final=False, running=()):
    return SampleBatch(request.round_id, node, request.stream, sequence, final, running=running)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def book(clock):
    return RoundBook(clock, clock)


def opened(book, *arguments):
    round_, _ = book.request(plan(*arguments))
    book.open(round_)
    return round_


def test_a_silent_stream_expires_although_another_round_renews_its_node(book, clock):
    silent, heard = opened(book, "a", None), opened(book, "b", None)
    book.dispatch(silent, "n1", ["t:0"])
    request = book.dispatch(heard, "n1")
    for sequence in range(2):
        clock.now += LEASE_SECONDS - 1
        book.accept(reply(request, sequence=sequence, running=["t:0"]))
    book.expire()
    assert (silent.expired_nodes, silent.silent, heard.expired_nodes) == (["n1"], {"n1", "t:0"}, [])


def test_equal_requests_join_until_the_window_closes_but_recordings_never(book, clock):
    first = opened(book)
    assert book.request(plan()) == (first, False)
    assert book.request(plan(most=99))[1]
    assert book.request(plan(most=None))[1] and book.request(plan(most=None))[1]
    clock.now += 5
    assert book.request(plan())[1]
    assert (book.counts["joins"], first.waiters) == (1, 2)


def test_an_attempt_has_one_pending_request_however_many_rounds_wait(book):
    first, second = opened(book, "a"), opened(book, "b")
    requests = [book.dispatch(each, "n1", ["t:0"]) for each in (first, second)]
    assert {key: set(lease.rounds) for key, lease in book.pending.items()} == {
        key: {first, second} for key in ("n1", "t:0")
    }

    book.accept(reply(requests[0], final=True))
    assert book.pending["t:0"].rounds == (second,)
    book.accept(reply(requests[1], running=["u:0"]))
    assert set(book.pending) == {"n1", "u:0"}


def test_late_duplicate_and_unknown_replies_are_dropped_and_counted(book):
    round_ = opened(book)
    replaced, request = book.dispatch(round_, "n1"), book.dispatch(round_, "n1")

    assert [book.accept(reply(request)), book.accept(reply(request)), book.accept(reply(replaced))] == [
        True,
        False,
        False,
    ]
    book.finish(round_)
    assert not book.accept(reply(request, sequence=1))
    assert not book.accept(reply(request._replace(round_id="other")))
    assert [book.counts[f"{kind}_replies"] for kind in ("late", "duplicate", "unknown")] == [2, 1, 1]


def test_an_expiry_that_cachetools_finds_in_passing_is_still_reported(book, clock):
    silent, other = opened(book, "a", None), opened(book, "b", None)
    book.dispatch(silent, "n1", ["t:0"])
    clock.now += LEASE_SECONDS + 1
    book.dispatch(other, "n2")  # writing to the cache expires the old entries
    book.expire()

    assert (silent.silent, silent.expired_nodes, book.counts["expiries"]) == ({"n1", "t:0"}, ["n1"], 2)
    assert other.silent == set()


def test_batches_renew_leases(book, clock):
    round_ = opened(book, "a", None)
    request = book.dispatch(round_, "n1")
    for sequence in range(10):
        clock.now += LEASE_SECONDS - 1
        assert book.accept(reply(request, sequence=sequence, running=["t:0"]))
    assert book.counts["expiries"] == 0


def test_a_round_completes_with_its_final_batches_or_at_its_deadline(book, clock):
    prompt, slow = opened(book, "a", 20), opened(book, "b", 20)
    request = book.dispatch(prompt, "n1")
    book.dispatch(slow, "n2")
    clock.now += 1
    book.accept(reply(request, final=True))
    book.expire()
    assert (list(prompt.streams), list(slow.streams)) == ([], ["n2"])
    clock.now += GRACE_SECONDS
    book.expire()
    assert not slow.streams and slow.expired_nodes == ["n2"]


def test_a_late_node_is_told_how_much_of_the_window_is_gone(book, clock):
    round_ = opened(book)
    clock.now += 2
    assert book.dispatch(round_, "n1").elapsed == 2


def test_shutdown_ends_pending_rounds_and_refuses_new_ones(book):
    round_ = opened(book)
    book.shut_down()
    assert book.is_closed(round_)
    with pytest.raises(Unavailable):
        book.request(plan("new"))


def test_too_many_rounds_are_refused_but_may_still_be_joined(book):
    for number in range(MAX_ROUNDS):
        opened(book, str(number))
    with pytest.raises(Busy):
        book.request(plan("one more"))
    assert not book.request(plan("0"))[1]


class Bookkeeping(RuleBasedStateMachine):
    """Any order of events, against a plain model of what is pending."""

    def __init__(self):
        super().__init__()
        self.clock = Clock()
        self.book = RoundBook(self.clock, self.clock)
        self.requests = []
        self.accepted = set()
        self.sent = 0

    @rule(name=st.sampled_from("abc"), most=st.sampled_from([20, 400, None]))
    def request(self, name, most):
        if len(self.book.rounds) < 5:
            round_, is_new = self.book.request(plan(name, most))
            if is_new:
                self.book.open(round_)

    def some_round(self, data):
        return data.draw(st.sampled_from(list(self.book.rounds.values())))

    @precondition(lambda self: self.book.rounds)
    @rule(data=st.data(), node=st.sampled_from(["n1", "n2"]))
    def dispatch(self, data, node):
        self.requests.append((self.book.dispatch(self.some_round(data), node), node))

    @precondition(lambda self: self.requests)
    @rule(
        data=st.data(), sequence=st.integers(0, 3), final=st.booleans(), tasks=st.sets(st.sampled_from("tuv"))
    )
    def deliver(self, data, sequence, final, tasks):
        request, node = self.requests[data.draw(st.integers(0, len(self.requests) - 1))]
        self.sent += 1
        if self.book.accept(reply(request, node, sequence, final, [f"{node}{task}:0" for task in tasks])):
            assert (request.stream, sequence) not in self.accepted
            self.accepted.add((request.stream, sequence))

    @precondition(lambda self: self.book.rounds)
    @rule(data=st.data(), action=st.sampled_from(["stop", "finish", "lose"]))
    def end(self, data, action):
        getattr(self.book, action)(self.some_round(data), *(["n1"] if action == "lose" else []))

    @rule(seconds=st.sampled_from([0.5, 3, 9]))
    def wait(self, seconds):
        self.clock.now += seconds

    @invariant()
    def what_a_stream_holds_is_pending_or_reported(self):
        pending = self.book.pending
        held = {(key, r) for r in self.book.rounds.values() for s in r.streams.values() for key in s.leases}
        leased = {(key, round_) for key, lease in pending.items() for round_ in lease.rounds}
        assert leased <= held
        assert all(key in round_.silent for key, round_ in held - leased)
        assert all(lease.rounds for lease in pending.values())

    @invariant()
    def every_reply_is_merged_or_counted(self):
        dropped = sum(count for name, count in self.book.counts.items() if name.endswith("replies"))
        assert self.sent == len(self.accepted) + dropped

    def teardown(self):
        self.book.shut_down()
        self.clock.now += 2 * LEASE_SECONDS
        self.book.expire()
        for round_ in list(self.book.rounds.values()):
            assert not round_.streams
            self.book.finish(round_)
        assert self.book.pending == {}


TestBookkeeping = Bookkeeping.TestCase
TestBookkeeping.settings = settings(settings.get_profile("seeded"), max_examples=150, stateful_step_count=40)
