import ssl

import pytest

from tests.deployments import Service
from tests.tables import AMOUNT, fitted, mixed
from thalweg import Invalid
from thalweg.shared.settings import Settings
from thalweg.shared.store.scheduler.queue import Queue


def test_a_broker_behind_tls_must_show_a_sound_certificate():
    queue = Queue(Settings(broker_url="rediss://127.0.0.1:1/0?ssl_ca_certs=ours.pem"))
    assert queue.app.connection_for_write().ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED  # it does not connect yet


def test_an_option_that_the_broker_cannot_take_is_refused():
    with pytest.raises(Invalid, match="THALWEG_BROKER_URL"):
        Settings.load(broker_url="redis://127.0.0.1:1?db=1")


def test_another_programs_celery_settings_do_not_reach_us(tmp_path):
    with Service(tmp_path, workers=1, CELERY_RESULT_BACKEND="django-db") as service:
        fitted(service.client, mixed(20), **AMOUNT)
        assert "Traceback" not in service.api.log.read_text()
