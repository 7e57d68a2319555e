import pytest

from benchmarks.measure import Effort


@pytest.mark.parametrize(("fewest", "sizes"), [(300, [300, 600]), (None, [20_000])])
def test_a_peers_fixed_cost_is_counted_once(monkeypatch, fewest, sizes):
    clock = [0.0]
    monkeypatch.setattr("benchmarks.measure.time.perf_counter", lambda: clock[0])

    def peer(n_rows):
        clock[0] += 2 + n_rows / 10_000

    assert Effort().peer_seconds(peer, 20_000, fewest) == (pytest.approx(4), sizes)
