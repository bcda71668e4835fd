import os

import pytest

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # the nodes that the tests start inherit it


@pytest.fixture(scope="module")
def one_thread():
    """On a busy machine, torch's threads wait for each other so long that small networks run ten times slower."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(before)
