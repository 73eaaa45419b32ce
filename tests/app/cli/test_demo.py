import re
import signal

import httpx

from tests.servers import COMMAND, Process, build_clean_environment, wait_until


def test_demo_prints_link_to_result(tmp_path):
    demo = Process(
        [COMMAND, "demo", "--records", "30", "--serve"], tmp_path / "log", cwd=tmp_path, env=build_clean_environment()
    )
    try:
        wait_until(lambda: "Ctrl-C" in demo.log_path.read_text() or demo.process.poll() is not None)
        url, job, key = re.search(r"(http://\S+)/#(\S+)\n.* key (\S+)", demo.log_path.read_text()).groups()
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as client:
            assert "static/js/main.js" in client.get("/").text
            assert client.get(f"/v1{job}").json()["status"] == "successful"
        assert demo.stop(signal.SIGINT) == 0
    finally:
        demo.kill()
