"""The recipes for containers, as far as their tools go without an engine."""

import json
import os
import shlex
import shutil
import subprocess
from importlib import metadata

import jsonschema
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from tests.cluster.harness import ROOT
from tests.support import needs

DASK_COMMANDS = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}


def printed_by(*command, **env):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def parsed_by_dask(command):
    program, name, *arguments = command
    assert program == "dask"
    with DASK_COMMANDS[name].make_context(name, arguments) as context:
        return context.params


@pytest.fixture
def compose():
    needs(shutil.which("docker-compose"), "needs docker-compose")
    return "docker-compose", "-f", ROOT / "cluster/compose/compose.yaml", "--profile", "client"


def test_compose_accepts_its_file_and_publishes_only_on_loopback(compose):
    services = json.loads(printed_by(*compose, "config", "--format=json", S3_SECRET="x"))[
        "services"
    ]

    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    address = parsed_by_dask(services["scheduler"]["command"])["host"]
    assert address.startswith("tls://")
    assert parsed_by_dask(services["scheduler"]["command"])["preload"] == ("distlin.dashboard",)
    assert parsed_by_dask(services["worker"]["command"])["scheduler"] == address
    build = services["worker"]["build"]
    assert os.path.samefile(
        f"{build['context']}/{build['dockerfile']}", ROOT / "cluster/Dockerfile"
    )


def test_compose_has_no_default_secret(compose):
    env = os.environ | {"S3_SECRET": ""}
    done = subprocess.run([*compose, "config"], capture_output=True, text=True, env=env)
    assert done.returncode
    assert "choose a secret key" in done.stderr


def test_the_dockerfile_copies_files_that_exist_and_are_not_ignored():
    lines = (ROOT / "cluster/Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in shlex.split(line)[1:-1]}
    rules = (ROOT / "cluster/Dockerfile.dockerignore").read_text().split()
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def closed(schema):
    """The schema with unknown fields refused, as `kubectl apply` refuses them."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    is_object = schema.get("type") == "object" and "properties" in schema
    is_open = schema.get("x-kubernetes-preserve-unknown-fields")
    return {"additionalProperties": False, **inner} if is_object and not is_open else inner


def test_kubectl_builds_a_cluster_that_the_schema_of_the_operator_accepts(tmp_path):
    needs(shutil.which("kubectl") and shutil.which("openssl"), "needs kubectl and openssl")
    folder = shutil.copytree(ROOT / "cluster/kubernetes", tmp_path / "kubernetes")
    printed_by(ROOT / "cluster/tls.sh", folder / "tls.yaml")
    built = {d["kind"]: d for d in yaml.safe_load_all(printed_by("kubectl", "kustomize", folder))}
    spec = built["DaskCluster"]["spec"]

    (file,) = (f for f in metadata.files("dask-kubernetes") if f.match("crds/daskcluster.yaml"))
    (version,) = yaml.safe_load(file.read_text())["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(spec, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**spec, "workers": 2}, schema)

    for role in ("scheduler", "worker"):
        pod = spec[role]["spec"]
        (container,) = pod["containers"]
        assert container["image"] == "registry.example.com/distlin:latest"
        assert parsed_by_dask(container["args"])["dashboard_address"].startswith("127.0.0.1:")
        assert pod["volumes"][0]["secret"]["secretName"] == built["Secret"]["metadata"]["name"]
