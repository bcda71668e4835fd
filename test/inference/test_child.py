import functools
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from vrf_perception.inference.child import NICENESS, call_in_child
from vrf_perception.inference.runtimes import installed


def shell(command):
    return functools.partial(subprocess.check_output, command, shell=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def running(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(alive, processes))


def test_the_result_comes_from_a_process_of_lower_priority():
    assert int(call_in_child(shell("nice"), check=int)) == min(os.nice(0) + NICENESS, 19)


@pytest.mark.parametrize(("command", "message"), [("exit 3", "exit status 3"), ("kill -9 $PPID", "died")])
def test_a_failure_is_raised_with_its_cause(command, message):
    with pytest.raises(RuntimeError, match=message):
        call_in_child(shell(command), check=int)


def test_cancelling_ends_the_child_and_its_own_children():
    before, started = set(psutil.Process().children(recursive=True)), set()

    def check():
        started.update(set(psutil.Process().children(recursive=True)) - before)
        if len(started) == 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        call_in_child(shell("exec sleep 600"), check)
    wait_until(lambda: not running(started))


@pytest.mark.skipif(not installed("openvino", "onnx"), reason="needs OpenVINO")
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_process_that_ends_during_a_build_leaves_nothing_behind(ending):
    program = """
import sys, numpy
from vrf_perception import Detector
detector = Detector("mfa_yolo_n", 96, device="cpu", backend="openvino", background=True)
detector(numpy.zeros((96, 20, 3), numpy.uint8))
sys.stdin.read()
"""
    with psutil.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as parent:

        def builders():
            return [child for child in running(parent.children(recursive=True)) if child.nice() > parent.nice()]

        started = wait_until(lambda: found if len(found := builders()) == 2 else None)
        started[1].suspend()  # so that it cannot end by finishing its work
        parent.kill() if ending == "kill" else parent.stdin.close()
        assert parent.wait() == (-signal.SIGKILL if ending == "kill" else 0)
    wait_until(lambda: not running(started))
