"""Chains of pointwise operators as one CUDA kernel each, through torch's jiterator, which needs no Triton."""

import functools
import inspect
import logging
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor

log = logging.getLogger(__name__)
_library = torch.library.Library("vrf", "DEF")

# Each operator in CUDA C++. The comparisons let NaN through, as torch's do, so that a failed frame is still noticed.
CUDA_FORMS: dict[Any, str] = {
    operator.add: "{0} + {1}",
    operator.sub: "{0} - {1}",
    operator.mul: "{0} * {1}",
    operator.truediv: "{0} / {1}",
    torch.abs: "::fabs({0})",
    torch.exp: "::exp({0})",
    torch.floor: "::floor({0})",
    torch.sin: "::sin({0})",
    torch.sqrt: "::sqrt({0})",
    torch.relu: "{0} < T(0) ? T(0) : {0}",
    torch.clamp: "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    torch.maximum: "{0} < {1} ? {1} : {0}",
    torch.minimum: "{0} > {1} ? {1} : {0}",
    torch.sigmoid: "T(1) / (T(1) + ::exp(-{0}))",
    F.silu: "{0} / (T(1) + ::exp(-{0}))",
}
TOLERANCE = 0.01  # of the largest value; bf16 rounds by 0.4%
FORMULAS: list[Callable[..., Tensor]] = []


def being_traced() -> bool:
    """Whether the ONNX exporter or a compiler is recording, which want plain operators and fuse them by themselves."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def cuda_source(formula: Callable[..., Tensor]) -> str:
    """The formula as the function template that the jiterator takes. It computes half precision in fp32."""

    def value(argument: Any) -> str:
        return f"v_{argument.name}" if isinstance(argument, torch.fx.Node) else f"T({float(argument)!r})"

    *nodes, output = torch.fx.symbolic_trace(formula).graph.nodes
    inputs = ", ".join(f"T {value(node)}" for node in nodes if node.op == "placeholder")
    steps = (node for node in nodes if node.op != "placeholder")
    body = "".join(f"T {value(n)} = {CUDA_FORMS[n.target].format(*map(value, n.args))}; " for n in steps)
    return f"template <typename T> T vrf_{formula.__name__}({inputs}) {{ {body}return {value(output.args[0])}; }}"


class CheckedKernel:
    """A formula's kernel, if on its first call it compiles and agrees with the formula. Otherwise the formula."""

    def __init__(self, formula: Callable[..., Tensor]) -> None:
        self.formula, self.source = formula, cuda_source(formula)
        self.chosen: dict[torch.dtype, Callable[..., Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        if (dtype := inputs[0].dtype) not in self.chosen:
            self.chosen[dtype] = self._choose(inputs)
        return self.chosen[dtype](*inputs)

    def _choose(self, inputs: tuple[Tensor, ...]) -> Callable[..., Tensor]:
        expected = self.formula(*(x.float() for x in inputs)).nan_to_num(0, 0, 0)
        try:
            kernel = torch.cuda.jiterator._create_jit_fn(self.source)
            if (kernel(*inputs).nan_to_num(0, 0, 0) - expected).abs().max() <= TOLERANCE * expected.abs().max():
                return kernel
            problem = "it disagrees with torch"
        except RuntimeError as error:
            problem = str(error).strip().rpartition("\n")[2]  # the compiler's message follows the whole source
        log.warning("the fused kernel %s cannot be used: %s. Using torch's operators.", self.formula.__name__, problem)
        return self.formula


def fused(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes one operator of a formula of at most eight tensors, which broadcast. It may use only `CUDA_FORMS`."""
    arguments = ", ".join(f"Tensor {name}" for name in inspect.signature(formula).parameters)
    name = _library.define(f"{formula.__name__}({arguments}) -> Tensor")
    _library.impl(name, formula, "CompositeExplicitAutograd")
    _library.impl(name, CheckedKernel(formula), "CUDA")
    FORMULAS.append(formula)

    @functools.wraps(formula)
    def call(*inputs: Tensor) -> Tensor:
        return formula(*inputs) if being_traced() else getattr(torch.ops.vrf, name)(*inputs)

    return call
