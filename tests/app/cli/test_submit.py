import subprocess

from tests.batches import INFEASIBLE_RULES, RULES, build_batch, compute_expected_result
from tests.servers import COMMAND, find_free_port, read_result_files


def test_submit_matches_run(service, tmp_path):
    (tmp_path / "data.csv").write_text(build_batch())
    (tmp_path / "rules.txt").write_text(RULES)
    arguments = ["submit", tmp_path / "data.csv", "--rules", tmp_path / "rules.txt", "--out", tmp_path / "out"]
    process = service.run_command(*arguments, "--seed", 5, "--delete")
    assert process.returncode == 0, process.stderr
    assert read_result_files(tmp_path / "out") == compute_expected_result(build_batch(), seed=5)
    assert service.http.get(f"/v1/jobs/{process.stderr.split()[1]}").status_code == 404
    assert service.run_command(*arguments, "--trusted", "a,b,total").returncode == 3
    assert (
        "cannot be reached" in service.run_command(*arguments, "--url", f"http://127.0.0.1:{find_free_port()}").stderr
    )
    (tmp_path / "rules.txt").write_text(INFEASIBLE_RULES)
    assert service.run_command(*arguments).returncode == 2


def test_demo_ignores_modules_in_working_directory(tmp_path):
    for name in ("app.py", "workers.py"):
        (tmp_path / name).write_text("raise SystemExit(9)")
    process = subprocess.run([COMMAND, "demo", "--records", "100"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "were really wrong" in process.stdout
    assert (tmp_path / "editrules-demo" / "result" / "edited.csv").exists()
