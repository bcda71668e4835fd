"""A CUDA device acted out on the CPU, which enforces the rules of graph capture as torch 2.3 to 2.14 have them.

Tensors stay on the CPU. A capture records operators; a replay repeats them on the same buffers, without any Python of
the model's, and only once its stream is synchronised. Every convolution and linear layer counts as work on the device.
"""

import contextlib
import functools
import itertools
import threading
import types
import weakref
from collections import Counter

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode


def tensors(*values):
    return [x for x in torch.utils._pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def waits_for_the_device(operator, args, *_):
    """Whether the host must read a value, or a shape that depends on values, or must upload a list of its own."""
    name = operator.overloadpacket.__name__ if isinstance(operator, torch._ops.OpOverload) else "another library's"
    if name == "index":
        return any(index.dtype == torch.bool for index in tensors(args[1]))
    if name == "lift_fresh":
        return args[0].dim() > 0
    return bool({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(getattr(operator, "tags", ())))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


class Stream:
    def __init__(self, gpu, device=None, priority=0):
        self.gpu, self.queued, self.cuda_stream = gpu, [], self
        self.workspace = None  # cuBLAS's, which torch keeps for each stream
        gpu.streams.append(self)

    def synchronize(self):
        self.gpu.use(self, "a stream is synchronised", legal_in_capture=False)
        while self.queued:
            self.queued.pop(0)()


class Graph:
    def __init__(self, gpu):
        self.gpu, self.workspaces, self.ended, self.broken = gpu, [], False, False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        gpu = self.gpu
        gpu.require(gpu.capture is None, "two captures overlap")
        gpu.require(gpu.current_stream() is not gpu.streams[0], "the default stream is captured")
        self._pool = pool or gpu.graph_pool_handle()
        gpu.require(gpu.pool_users[self._pool] > 0 or self._pool not in gpu.pool_users, "a freed pool is reused")
        gpu.require(self._pool not in gpu.pools_in_capture, "a pool is still taken by a failed capture")
        gpu.pool_users[self._pool] += 1
        gpu.pools_in_capture.add(self._pool)
        self.stream, self.thread, self.recorder = gpu.current_stream(), threading.current_thread(), Recorder()
        gpu.capture, gpu.generator_capturing = self, True
        self.recorder.__enter__()

    def capture_end(self):
        self.recorder.__exit__(None, None, None)
        self.gpu.capture = None
        if self.broken or any(waits_for_the_device(*call) for call in self.recorder.calls):
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )  # nothing is reset
        self.gpu.pools_in_capture.remove(self._pool)
        self.gpu.generator_capturing, self.ended = False, True
        self.gpu.captures += 1

    def pool(self):
        return self._pool

    def replay(self):
        gpu = self.gpu
        gpu.use(gpu.current_stream(), "a graph is replayed")
        gpu.require(not gpu.generator_capturing, "a graph is replayed during a capture, or after a failed one")
        for workspace in self.workspaces:  # memory freed into a graph's own pool is still the graph's
            gpu.require(not workspace.freed or workspace.pool == self._pool, "a graph uses a freed cuBLAS workspace")
        gpu.replays += 1
        gpu.current_stream().queued.append(functools.partial(run_again, self.recorder.calls))

    def __del__(self):
        if self.ended:
            if self.gpu.capture:
                self.gpu.violations.append("a graph is destroyed during a capture")
            self.gpu.pool_users[self._pool] -= 1
            if self.stream.workspace:
                self.stream.workspace.freed, self.stream.workspace = True, None


@torch.no_grad()
def run_again(calls):
    for operator, args, kwargs, result in calls:
        for old, new in zip(tensors(result), tensors(operator(*args, **kwargs)), strict=True):
            if old.data_ptr() != new.data_ptr():
                old.copy_(new)


class FakeCuda:
    """Installs itself through pytest's `monkeypatch`. `violations` lists the broken rules, even if they were caught."""

    def __init__(self, monkeypatch):
        self.violations, self.threads, self.captures, self.replays, self.has_kernels = [], set(), 0, 0, True
        self.capture, self.generator_capturing, self.pools_in_capture, self.pool_users = None, False, set(), Counter()
        self.streams, self._local, self._pools, self._tuned = [], threading.local(), itertools.count(1), set()
        Stream(self)
        for name in ("current_stream", "stream", "synchronize", "empty_cache", "graph", "graph_pool_handle"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        for name, value in {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_name": lambda device=None: "Fake GPU",
            "get_device_capability": lambda device=None: (8, 7),
            "device": contextlib.nullcontext,
            "Stream": functools.partial(Stream, self),
            "CUDAGraph": functools.partial(Graph, self),
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        end_pool = lambda device, pool: self.pools_in_capture.discard(pool)  # noqa: E731
        monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end_pool, raising=False)
        self._pinned = weakref.WeakValueDictionary()  # by the address of their storage
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: self._pin(tensor))
        monkeypatch.setattr(torch.Tensor, "to", self._upload(self._on_cpu(torch.Tensor.to, copy=True)))
        for name in ("cpu", "numpy", "tolist"):
            monkeypatch.setattr(torch.Tensor, name, self._download(getattr(torch.Tensor, name)))
        for name in ("ones", "zeros", "empty", "empty_like"):
            monkeypatch.setattr(torch, name, self._on_cpu(getattr(torch, name)))
        interpolate = F.interpolate  # a CPU cannot antialias in fp16
        monkeypatch.setattr(F, "interpolate", lambda x, *args, **kw: interpolate(x.float(), *args, **kw).to(x.dtype))
        for name in ("conv2d", "linear"):
            monkeypatch.setattr(F, name, functools.partial(self._layer, getattr(F, name)))

    def require(self, holds, violation):
        if not holds:
            self.violations.append(violation)
            if self.capture:
                self.capture.broken = True
            raise RuntimeError(f"CUDA error: {violation}")

    def use(self, stream, action, legal_in_capture=True):
        self.threads.add(threading.current_thread())
        if (capture := self.capture) and capture.stream is stream:
            self.require(legal_in_capture and capture.thread is threading.current_thread(), f"{action} in a capture")

    def launch(self, stream, kernel):
        """Another library's kernel, which returns nothing."""
        self.use(stream, "a kernel is launched")
        if self.capture and self.capture.stream is stream:
            self.capture.recorder.calls.append((kernel, (), {}, None))
        kernel()

    def current_stream(self, device=None):
        return getattr(self._local, "stream", self.streams[0])

    @contextlib.contextmanager
    def stream(self, stream):
        before, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = before

    def synchronize(self, device=None):
        self.require(self.capture is None, "the device is synchronised during a capture")
        for stream in self.streams:
            stream.synchronize()

    def empty_cache(self):
        self.require(not self.pools_in_capture, "the cache is emptied during a capture, or after a failed one")

    def graph_pool_handle(self):
        return 0, next(self._pools)

    @contextlib.contextmanager
    def graph(self, graph, pool=None, stream=None, capture_error_mode="global"):
        self.synchronize()
        self.empty_cache()
        with self.stream(stream):
            graph.capture_begin(pool)
            try:
                yield
            finally:
                graph.capture_end()

    def _captures_here(self):
        return self.capture is not None and self.capture.thread is threading.current_thread()

    def _pin(self, tensor):
        self._pinned[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    def _upload(self, to):
        def call(tensor, *args, **kwargs):
            if self._captures_here() and any(map(is_cuda, (*args, *kwargs.values()))):
                pinned = tensor.untyped_storage().data_ptr() in self._pinned
                self.require(pinned and kwargs.get("non_blocking"), "a pageable or blocking upload in a capture")
            return to(tensor, *args, **kwargs)

        return call

    def _download(self, function):
        def call(*args, **kwargs):
            self.require(not self._captures_here(), "a blocking download in a capture")
            return function(*args, **kwargs)

        return call

    def _on_cpu(self, function, **extra):
        def call(*args, **kwargs):
            if not any(map(is_cuda, (*args, *kwargs.values()))):
                return function(*args, **kwargs)
            if not self.has_kernels:
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand advice")
            args = ["cpu" if is_cuda(value) else value for value in args]
            return function(
                *args, **{key: "cpu" if is_cuda(value) else value for key, value in kwargs.items()}, **extra
            )

        return call

    def _layer(self, function, x, weight, *args, **kwargs):
        stream = self.current_stream()
        self.use(stream, "a kernel is launched")
        plan = threading.current_thread(), x.shape, weight.shape
        if torch.backends.cudnn.benchmark and torch.backends.cudnn.enabled and plan not in self._tuned:
            self.require(self.capture is None, "cuDNN autotunes, and so synchronises the device, during a capture")
        self._tuned.add(plan)
        capture = self.capture if self.capture and self.capture.stream is stream else None
        stream.workspace = stream.workspace or types.SimpleNamespace(freed=False, pool=capture and capture.pool())
        if capture:
            capture.workspaces.append(stream.workspace)
        return function(x, weight, *args, **kwargs)
