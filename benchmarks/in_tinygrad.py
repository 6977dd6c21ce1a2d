"""`python -m benchmarks.in_tinygrad FOLDER REPEAT` times FOLDER/model.onnx on x.npy, and writes y.npy beside them.

It is a process of its own, since tinygrad reads its settings as it is imported.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tinygrad import Device, Tensor, TinyJit
from tinygrad.nn.onnx import OnnxRunner

# Its JIT records the second call, and replays from the third.
_WARM_UPS = 3


def main(folder: Path, repeat: int) -> None:
    runner, x = OnnxRunner(folder / "model.onnx"), np.load(folder / "x.npy")
    run, on_device = TinyJit(lambda x: runner({"x": x})["y"].realize()), Tensor(x).realize()

    def median_ms(call: Callable[[], object]) -> float:
        times = []
        for _ in range(_WARM_UPS + repeat):
            started = time.perf_counter()
            call()
            Device[Device.DEFAULT].synchronize()
            times.append((time.perf_counter() - started) * 1000)
        return statistics.median(times[_WARM_UPS:])

    print(median_ms(lambda: run(on_device)), median_ms(lambda: run(Tensor(x).realize()).numpy()))
    np.save(folder / "y.npy", run(on_device).numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
