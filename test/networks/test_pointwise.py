"""The fused CUDA kernels without a GPU: their source is compiled by NVRTC, and run after a host compiler."""

import ctypes
import inspect
import shutil
import subprocess

import pytest
import torch

from vrf_perception.networks.optimize.fewer_kernels import bias_silu
from vrf_perception.networks.optimize.pointwise import FORMULAS, CheckedKernel, cuda_source


def arity(formula):
    return len(inspect.signature(formula).parameters)


def program(qualifier):
    """For each formula, `NAME(inputs, output, n)` on rows of inputs."""
    parts = []
    for formula in FORMULAS:
        arguments = ", ".join(f"x[{arity(formula)} * i + {k}]" for k in range(arity(formula)))
        loop = f"for (int i = 0; i < n; i++) y[i] = vrf_{formula.__name__}<float>({arguments});"
        parts += [
            cuda_source(formula),
            f'extern "C" {qualifier} void {formula.__name__}(float* x, float* y, int n) {{{loop}}}',
        ]
    return "\n".join(parts)


def test_the_jiterator_accepts_each_source():
    for formula in FORMULAS:
        assert arity(formula) <= 8
        assert torch.cuda.jiterator._create_jit_fn(cuda_source(formula)).kernel_name == f"vrf_{formula.__name__}"


def test_nvrtc_compiles_each_source():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, compiled = nvrtc.nvrtcCreateProgram(program("__global__").encode(), b"fused.cu", 0, [], [])
    options = [b"--gpu-architecture=sm_87", b"-default-device"]  # an Orin, and the option that the jiterator passes
    assert nvrtc.nvrtcCompileProgram(compiled, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_each_source_computes_its_formula_and_lets_nan_through(tmp_path):
    (tmp_path / "fused.cpp").write_text("#include <math.h>\n" + program(""))
    subprocess.run(["c++", "-shared", "-fPIC", "fused.cpp", "-o", "fused.so"], cwd=tmp_path, check=True)
    library, random = ctypes.CDLL(str(tmp_path / "fused.so")), torch.Generator().manual_seed(0)
    assert len(FORMULAS) > 15
    for formula in FORMULAS:
        inputs = torch.randn(300, arity(formula), generator=random) * torch.tensor([0.5, 3, 30]).repeat(100)[:, None]
        inputs[0, 0], output = torch.nan, torch.empty(300)
        getattr(library, formula.__name__)(ctypes.c_void_p(inputs.data_ptr()), ctypes.c_void_p(output.data_ptr()), 300)
        assert output[0].isnan(), formula.__name__
        torch.testing.assert_close(output, formula(*inputs.T), atol=1e-4, rtol=1e-3, equal_nan=True)


def refuses(*_):
    raise RuntimeError("the whole source\nnvrtc: error: failed to open libnvrtc-builtins.so")


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [(bias_silu, None), (torch.add, "disagrees"), (lambda x, _: x * torch.nan, "disagrees"), (refuses, "builtins")],
)
def test_a_kernel_is_used_only_if_it_works(kernel, warning, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda.jiterator, "_create_jit_fn", lambda source: kernel)
    formula, x, bias = bias_silu.__wrapped__, torch.linspace(-5, 5, 50), torch.ones(1)
    checked = CheckedKernel(formula)
    for _ in range(2):
        torch.testing.assert_close(checked(x, bias), formula(x, bias))
    assert checked.chosen == {torch.float32: formula if warning else kernel}
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)
