import pytest

from benchmarks.soak import soak
from tests.kernels.cases import THOROUGH


@pytest.mark.skipif(not THOROUGH, reason="it starts a dozen workers; set THOROUGH=1")
def test_a_short_soak_gives_no_wrong_answer_and_ends_cleanly(cpu_only):
    result = soak(seconds=5)
    assert result.failures == []
    assert {"op", "kernel", "endless", "wild", "killed worker", "dropped connection"} <= {
        what for what, _ in result.counts
    }
