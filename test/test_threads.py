from vrf_perception import threads


def test_a_thread_that_raises_runs_again_and_each_new_fault_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(threads, "RESTART_SECONDS", 0)
    errors, faults = [KeyError("b"), ValueError("a"), ValueError("a")], []

    def run():
        if errors:
            raise errors.pop()

    thread = threads.supervised("worker", run, faults.append)
    thread.join(60)
    assert not thread.is_alive()
    assert faults == [
        f"the worker thread failed: {each}" for each in ("ValueError('a')", "ValueError('a')", "KeyError('b')")
    ]
    assert [record.getMessage().splitlines()[-1] for record in caplog.records] == ["ValueError: a", "KeyError: 'b'"]
