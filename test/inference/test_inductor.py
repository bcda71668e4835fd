import pytest
import torch

from vrf_perception.inference.backends.inductor import Inductor


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        self.register_buffer("offsets", torch.arange(4.0))

    def forward(self, canvases):
        features = self.conv(canvases.permute(0, 3, 1, 2) / 255).flatten(2).mT
        return features + self.offsets.exp(), features * self.offsets


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs torch 2.8")
def test_compiled_code_is_loaded_from_its_bytes_without_tracing(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # probing each instruction set takes seconds
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False, raising=False)
    model, canvases = Small().requires_grad_(False), torch.randint(256, (1, 8, 8, 3), dtype=torch.uint8)
    runtime, expected = Inductor(torch.device("cpu")), model(canvases)
    compiled = runtime.compile((model, torch.zeros_like(canvases)))
    monkeypatch.delattr(Small, "forward")
    torch.testing.assert_close(tuple(runtime.load(compiled)(canvases)), expected)
