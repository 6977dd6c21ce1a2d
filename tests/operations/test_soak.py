from benchmarks.soak import soak


def test_a_short_soak_gives_no_wrong_answer_and_ends_cleanly(cpu_only):
    result = soak(seconds=2)
    assert result.failures == []
    assert {"op", "kernel", "endless", "wild", "killed worker", "dropped connection"} <= {
        what for what, _ in result.counts
    }
