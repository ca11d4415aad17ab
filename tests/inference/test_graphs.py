import os
import subprocess
import sys

import numpy as np
import pytest

from histoquorum.errors import InputError

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

from histoquorum.inference.runtime import CpuNetwork  # noqa: E402
from histoquorum.inference.tracing import to_onnx  # noqa: E402


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, maps):
        return self.function(maps)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, size=(7, 12), mode="bicubic", antialias=True),
        lambda x: functional.interpolate(x, size=(7, 12), mode="bilinear", antialias=True),
        lambda x: functional.adaptive_avg_pool2d(x, 6),
    ],
)
def test_resampling_equals_torchs_at_sizes_that_were_not_traced(function):
    torch.manual_seed(0)
    free = {0: "batch", 2: "height", 3: "width"}
    network = CpuNetwork.of(to_onnx(Calling(function), torch.zeros(1, 2, 8, 9), free))
    for size in [(3, 2, 23, 5), (1, 2, 4, 31), (2, 2, 7, 12)]:
        maps = torch.randn(size)
        assert np.allclose(network(maps.numpy()), function(maps), atol=1e-5)


def test_a_damaged_graph_is_an_input_error():
    with pytest.raises(InputError, match="cannot be run"):
        CpuNetwork.of(b"no graph")


def test_running_a_graph_loads_no_torch_and_no_telemetry(tmp_path):
    (tmp_path / "graph").write_bytes(to_onnx(torch.nn.ReLU(), torch.zeros(1, 2)))
    (home := tmp_path / "home").mkdir()
    script = """
import sys
def refuse(event, arguments):
    name = arguments[0] if event == "import" else ""
    if event.startswith(("socket.", "urllib.", "os.fork")) or "telemetry" in name:
        print(event, name)
        raise SystemExit(1)
sys.addaudithook(refuse)
import numpy
from histoquorum.inference.runtime import CpuNetwork
print(CpuNetwork.of(open("graph", "rb").read())(numpy.float32([[-1, 2]])), "torch" in sys.modules)
"""
    # OpenVINO keeps quiet by itself where CI is set.
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout == "[[0. 2.]] False\n", run.stderr
    assert not list(home.iterdir())


def test_the_first_calls_may_come_from_many_threads_at_once(tmp_path):
    (tmp_path / "graph").write_bytes(to_onnx(torch.nn.ReLU(), torch.zeros(1, 2)))
    script = """
import sys, threading, numpy
from concurrent.futures import ThreadPoolExecutor
from histoquorum.inference.runtime import CpuNetwork
network, together = CpuNetwork.of(open("graph", "rb").read()), threading.Barrier(16)
sys.setswitchinterval(1e-6)
def call(number):
    together.wait()
    return network(numpy.float32([[-1, number]])).sum()
print(sum(ThreadPoolExecutor(16).map(call, range(16))))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for _ in range(4):  # it is a race, and a lost one never ends
        command = [sys.executable, "-c", script]
        assert (
            subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=60)
            == b"120.0\n"
        )
