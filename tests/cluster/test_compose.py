"""docker-compose.yml, without a Docker engine: Compose reads it, and its commands run as plain processes."""

import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests import deployments
from tests.deployments import THALWEG, Process, environment, free_port, postgresql_program, until
from tests.tables import AMOUNT, fitted, mixed
from thalweg import Client, ThalwegError

ROOT = Path(__file__).parents[2]
SECRETS = {"THALWEG_TOKEN": "token1", "POSTGRES_PASSWORD": "password2", "REDIS_PASSWORD": "password3"}


def compose_config(secrets):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            options = ["--env-file", "/dev/null", "config"]
            return subprocess.run(
                [*command, *options], env=environment(**secrets), cwd=ROOT, capture_output=True, text=True
            )
    pytest.skip("needs Docker Compose (but no engine)")


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    done = compose_config(SECRETS | {secret: ""})
    assert done.returncode and secret in done.stderr


def test_only_the_api_is_published_and_all_is_watched():
    done = compose_config(SECRETS)
    assert done.returncode == 0, done.stderr
    services = yaml.safe_load(done.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all(service["healthcheck"] and service["restart"] == "unless-stopped" for service in services.values())
    assert re.search(r"^USER thalweg$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


@pytest.mark.usefixtures("postgresql")
def test_its_commands_and_settings_make_a_working_cluster(tmp_path):
    ports = {port: str(free_port()) for port in ("5432", "6379", "8750")}
    # All that a container would give: its own addresses and its own folders.
    local = ports | {
        "@postgres": "@127.0.0.1",
        "@redis": "@127.0.0.1",
        "0.0.0.0": "127.0.0.1",
        "/data/": f"{tmp_path}/",
    }
    text = json.dumps(yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"])
    text = re.sub(r"\$\{(\w+):\?[^}]*\}", lambda found: SECRETS[found[1]], text)
    text = re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    def service(name, container=""):
        return json.loads(text.replace("/home/thalweg", str(tmp_path / (container or name))))[name]

    def is_healthy(described):
        kind, *command = described["healthcheck"]["test"]
        command[0] = {"pg_isready": postgresql_program("pg_isready"), "python": THALWEG[0]}.get(command[0], command[0])
        variables = environment(**described["environment"])
        return not subprocess.run(command, shell=kind == "CMD-SHELL", env=variables, capture_output=True).returncode

    with contextlib.ExitStack() as running:
        database = service("postgres")["environment"]
        server = deployments.PostgreSQL(int(ports["5432"]), database["POSTGRES_USER"], database["POSTGRES_PASSWORD"])
        running.enter_context(server).new_database(database["POSTGRES_DB"])
        running.enter_context(deployments.Redis(tmp_path, int(ports["6379"]), service("redis")["command"][1:]))
        assert is_healthy(service("postgres")) and is_healthy(service("redis"))
        for described in (service("api"), service("worker", "one"), service("worker", "two")):
            assert not is_healthy(described)
            process = Process(
                [*THALWEG, *described["command"]], tmp_path / "log", environment(**described["environment"])
            )
            running.callback(process.kill)
            until(lambda described=described: is_healthy(described), 120)
        url = f"http://127.0.0.1:{ports['8750']}"
        with Client(url, token=SECRETS["THALWEG_TOKEN"]) as client, Client(url, token="wrong") as stranger:
            assert fitted(client, mixed(500), **AMOUNT)[0].stop_reason == "converged"
            assert len(list(client.workers())) == 2
            with pytest.raises(ThalwegError, match="token"):
                list(stranger.jobs())
        assert not any(secret in (tmp_path / "log").read_text() for secret in SECRETS.values())
