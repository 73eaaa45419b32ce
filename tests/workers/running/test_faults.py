"""The short form of benchmarks/faults.py: each kind of fault once, with a short lease to save waiting."""

import pytest

from benchmarks.faults import run_fault_trial


@pytest.mark.parametrize(("embedded", "fault_count"), [(False, 7), (True, 4)])
def test_no_job_is_lost_or_finished_twice(tmp_path, require_program, embedded, fault_count):
    for program in ("mount",) if embedded else ("mount", "initdb", "redis-server"):
        require_program(program)
    report = run_fault_trial(tmp_path, 3 * fault_count, fault_count, embedded, lease_seconds=3)
    assert report["accepted"] == report["stored"] == report["successful"] == report["same bytes"] == 3 * fault_count
    assert report["finished twice"] == report["crashes"] == 0
    assert report["split jobs"] == 3 * fault_count // 2
    assert report["subtask claims"] >= 3 * fault_count
