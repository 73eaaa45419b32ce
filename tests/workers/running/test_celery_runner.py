from contextlib import closing

from workers.running.celery_runner import CeleryRunner
from workers.settings import Settings


def test_celery_variables_do_not_override_broker_url(monkeypatch, tmp_path):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", "memory://")
    url = f"redis+socket://{tmp_path}/redis.sock"
    with closing(CeleryRunner(Settings(broker_url=url))) as runner:
        configuration = runner.celery.conf
        assert (configuration.broker_read_url, configuration.broker_write_url) == (url, url)
        assert configuration.result_backend is None
