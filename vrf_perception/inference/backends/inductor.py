"""torch.compile's compiler, ahead of time: the process that answers frames loads its result and never traces."""

import io
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends import Score
from vrf_perception.inference.caches import cache_folder
from vrf_perception.inference.devices import hardware_name

COMPILER_OPTIONS: dict[str, str | int | bool] = {
    "force_layout_optimization": True,
    "unroll_reductions_threshold": 10,  # LFM's softmax over nine values becomes pointwise, and fuses
}


@dataclass(frozen=True)
class Inductor:
    """A `Runtime` for a torch module and an example of its input."""

    device: torch.device
    threads: int = field(default_factory=torch.get_num_threads)  # a CPU's kernels are compiled for this number

    def __post_init__(self) -> None:
        if torch.__version__ < "2.8.0a0":  # torch compares it as a version
            raise ConfigError(f"it needs torch 2.8 or later, not {torch.__version__}")
        if "TORCHINDUCTOR_CACHE_DIR" not in os.environ:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder("inductor_kernels"))

    @property
    def cache_key(self) -> str:
        return repr((torch.__version__, hardware_name(self.device), self.threads, COMPILER_OPTIONS))

    @torch.no_grad()
    def compile(self, model: tuple[torch.nn.Module, Tensor]) -> bytes:
        from torch._inductor import config, standalone_compile

        torch.set_num_threads(self.threads)
        graph, constants = _frozen(*model)
        inputs = [*constants, model[1]]
        with config.patch(COMPILER_OPTIONS), tempfile.TemporaryDirectory() as folder:
            artifact = standalone_compile(graph, [*inputs], dynamic_shapes="from_example_inputs")
            artifact(*inputs)  # a GPU's kernels are tuned in their first run, and the choices are cached
            artifact.save(path=str(path := Path(folder, "code")))
            code = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
        torch.save((code, constants), file := io.BytesIO())  # unlike safetensors, it keeps channels-last strides
        return file.getvalue()

    def load(self, compiled: bytes) -> Score:
        from torch._inductor import CompiledArtifact

        code, constants = torch.load(io.BytesIO(compiled), weights_only=True)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "code")).write_bytes(code.numpy().tobytes())
            artifact = CompiledArtifact.load(path=str(path))
        return lambda canvases: artifact(*constants, canvases)


def _frozen(module: torch.nn.Module, example: Tensor) -> tuple[torch.fx.GraphModule, list[Tensor]]:
    """The module's graph, with all that depends only on its weights computed, and those constants as first inputs.

    Inductor's own freezing does the same, but then cannot save its result.
    """
    from torch._inductor.constant_folding import constant_fold
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(torch.export.export(module, (example,), strict=False).module())(example)
    first_reads: dict[object, torch.fx.Node] = {}
    for node in graph.graph.find_nodes(op="get_attr"):  # folding one of a weight's several reads would delete it
        if (first := first_reads.setdefault(node.target, node)) is not node:
            node.replace_all_uses_with(first)
            graph.graph.erase_node(node)
    constant_fold(graph)
    names = [node.target for node in graph.graph.find_nodes(op="get_attr")]
    constants = {name: getattr(graph, name).detach() for name in names}

    def with_constants(*inputs: Tensor) -> Tensor:
        given = dict(zip(constants, inputs[:-1], strict=True))
        return torch.func.functional_call(graph, given, inputs[-1:], tie_weights=False)

    return make_fx(with_constants)(*constants.values(), example), list(constants.values())
