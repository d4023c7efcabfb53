"""Requests made from the OpenAPI schema, well-formed and not, get no 5xx and no reply off the schema."""

import subprocess
import sys
from pathlib import Path

from tests.deployments import Service, environment
from tests.tables import AMOUNT, fitted, mixed


def test_schemathesis_finds_nothing(tmp_path):
    with Service(tmp_path, workers=1, max_job_seconds=1) as service:
        for _ in range(3):  # for the ids that it finds in listings
            fitted(service.client, mixed(60), **AMOUNT)
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = [
            "--checks",
            checks,
            "--seed",
            "1",
            "--max-examples",
            "15",
            "--phases",
            "examples,coverage,fuzzing",
            "--no-shrink",
        ]
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options]
        done = subprocess.run(
            [*command, "--suppress-health-check", "all"],
            cwd=tmp_path,
            env=environment(),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-6000:]
        assert "Traceback" not in service.api.log.read_text()
