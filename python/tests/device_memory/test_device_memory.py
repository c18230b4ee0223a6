"""Rows in a GPU's memory reach the native route by DLPack. PyTorch cannot run on the simulator."""

import ctypes
import json

import costate
import numpy as np
import pytest
from costate.lib import _core


class DeviceArray:
    """NumPy describes the pointer, and then the description is made to say CUDA."""

    def __init__(self, values):
        self.values = np.ascontiguousarray(values)
        self.pointer = ctypes.c_void_p()
        self.size = ctypes.c_size_t(self.values.nbytes)
        assert runtime().cudaMalloc(ctypes.byref(self.pointer), self.size) == 0
        assert runtime().cudaMemcpy(self.pointer, self.values.ctypes, self.size, 1) == 0

    def __del__(self):
        runtime().cudaFree(self.pointer)

    def capsule(self):
        capsule = self.values.__dlpack__()
        address_in = ctypes.pythonapi.PyCapsule_GetPointer
        address_in.restype, address_in.argtypes = (
            ctypes.c_void_p,
            [ctypes.py_object, ctypes.c_char_p],
        )
        # A DLTensor begins with the pointer and the type of device, which is 2 for CUDA.
        tensor = address_in(capsule, b"dltensor")
        ctypes.c_void_p.from_address(tensor).value = self.pointer.value
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule

    def fetch(self):
        result = np.empty_like(self.values)
        assert runtime().cudaMemcpy(result.ctypes, self.pointer, self.size, 2) == 0
        return result


def runtime():
    """The CUDA runtime that the GPU half has loaded."""
    with open("/proc/self/maps") as maps:
        return ctypes.CDLL(next(line.split()[-1] for line in maps if "cudart" in line))


LINEAR = {"type": "Linear", "name": "a"}
ARCHITECTURE = {
    "input": [2],
    "definitions": [LINEAR | {"inputs": 2, "outputs": 2, "timed": False}],
    "layers": [LINEAR],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rotation_and_its_gradient_stay_on_the_gpu(dtype):
    gpu = _core.Devices("cuda:0", "automatic", False)
    build = _core.FloatNetwork if dtype == np.float32 else _core.DoubleNetwork
    network = build(json.dumps(ARCHITECTURE), [("a.weight", [2, 2]), ("a.bias", [2])])
    weights = [np.array([[0, -1], [1, 0]], dtype), np.zeros(2, dtype)]
    start = np.arange(1, 7, dtype=dtype).reshape(3, 2)
    y0, states = DeviceArray(start), DeviceArray(np.zeros((3, 2, 2), dtype))

    def solve(devices):
        options = _core.Options("dopri5")
        return network.solve(
            devices, options, [0, 1], weights, y0.capsule(), None, states.capsule(), 0
        )

    solved = solve(gpu)
    cos, sin = np.cos(1), np.sin(1)
    end = start @ np.array([[cos, sin], [-sin, cos]])
    assert states.fetch()[:, 1] == pytest.approx(end, abs=1e-3)

    # The loss is the sum of the first column at the end.
    seeds, y0_bar = DeviceArray(np.tile([0, 0, 1, 0], (3, 1)).astype(dtype)), DeviceArray(start)
    weights_bar = np.zeros(6, dtype)
    times_bar = solved.backward(seeds.capsule(), y0_bar.capsule(), None, weights_bar, 0)
    assert y0_bar.fetch() == pytest.approx(np.tile([cos, -sin], (3, 1)), abs=1e-4)
    assert weights_bar[4:] == pytest.approx([3 * sin, 3 * (cos - 1)], abs=1e-4)
    assert times_bar[1] == pytest.approx(-end[:, 1].sum(), abs=1e-2)

    with pytest.raises(costate.UsageError, match="The rows are on GPU 0"):
        solve(_core.Devices("cpu", "automatic", False))


def test_a_flow_finds_the_gpu_half(capsys):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    flow = costate.Flow(iters=2, dims=[8], batch_size=16, validation=0, objective="likelihood")
    on_gpu = flow.fit(rows).score_samples(rows[:4], rtol=1e-4)
    assert "on 1 GPU" in capsys.readouterr().err
    assert on_gpu == pytest.approx(flow.score_samples(rows[:4], devices="cpu"), abs=1e-3)
