import gc
import pathlib
import signal
import threading

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis.settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # tests send it, and a shell's background job ignores it


@pytest.fixture(scope="session")
def shared():
    """Real data and the reference implementation, which are not distributed with the project."""
    folder = pathlib.Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the folder of real data is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def gpu(monkeypatch):
    """A fake CUDA device. Nothing that was built for it outlives the test."""
    from fake_cuda import FakeCuda

    from vrf_perception.inference import device_thread
    from vrf_perception.inference.backends import graph

    monkeypatch.setattr(graph, "WARM_UP_RUNS", 1)
    yield FakeCuda(monkeypatch)
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "build":
            thread.join()
    device_thread.DEVICE_THREAD.drain()
    graph._lane.cache_clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escapes names that are not UTF-8 in captured output, which xdist could not send to its main process."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report
