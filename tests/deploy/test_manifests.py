import copy
import re

import pytest
import yaml
from kubernetes_validate import ValidationError, validate

from app.settings import Settings
from tests.server import ROOT

DOCKER = ROOT / "docker"
MANIFESTS = {each["kind"]: each for each in (yaml.safe_load(path.read_text()) for path in DOCKER.glob("kubernetes/*"))}
POD = MANIFESTS["Deployment"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


def composed(name):
    return yaml.safe_load((DOCKER / f"compose.{name}.yaml").read_text())["services"]["fencepost"]


@pytest.mark.parametrize("version", ["1.28", "1.34"])
@pytest.mark.parametrize("kind", ["Deployment", "Service", "PersistentVolumeClaim"])
def test_a_manifest_fits_its_schema(kind, version):
    assert validate(MANIFESTS[kind], version, strict=True) == version


@pytest.mark.parametrize("slip", [{"readynessProbe": {}}, {"ports": [{"containerPort": "http"}]}])
def test_the_schema_refuses_a_broken_manifest(slip):
    broken = copy.deepcopy(MANIFESTS["Deployment"])
    broken["spec"]["template"]["spec"]["containers"][0] |= slip
    with pytest.raises(ValidationError):
        validate(broken, "1.34", strict=True)


def test_every_variable_that_is_named_is_a_setting():
    files = [ROOT / "Dockerfile", ROOT / "docs/deploy.md", *(path for path in DOCKER.rglob("*") if path.is_file())]
    named = {name.lower() for path in files for name in re.findall(r"FENCEPOST_(\w+)", path.read_text())}
    assert {"api_keys", "models_poll_s"} <= named
    assert named - set(Settings.model_fields) == set()


def test_compose_passes_on_every_setting_that_the_container_does_not_fix():
    fixed = {"host", "port", "device", "models", "cache_dir", "fetch_pocl", "insecure_no_key"}
    given = composed("cpu")["environment"]
    passed = {name for name, value in given.items() if value is None or value.startswith(f"${{{name}:")}
    assert passed == {f"FENCEPOST_{name.upper()}" for name in set(DEFAULTS) - fixed}


def test_the_manifests_refer_to_each_other():
    service, template = MANIFESTS["Service"], MANIFESTS["Deployment"]["spec"]["template"]
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    grpc_port = next(int(each["value"]) for each in CONTAINER["env"] if each["name"] == "FENCEPOST_GRPC_PORT")
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    assert ports == {"http": DEFAULTS["port"], "grpc": grpc_port}
    assert {port["targetPort"] for port in service["spec"]["ports"]} == set(ports)
    claims = [each["persistentVolumeClaim"]["claimName"] for each in POD["volumes"] if "persistentVolumeClaim" in each]
    assert claims == [MANIFESTS["PersistentVolumeClaim"]["metadata"]["name"]]
    # Kubernetes would give the pod a variable NAME_PORT for the Service.
    assert service["metadata"]["name"] != "fencepost" or POD["enableServiceLinks"] is False


def test_whatever_is_given_a_gpu_asks_for_one():
    assert CONTAINER["resources"]["limits"]["nvidia.com/gpu"] == 1
    for command in (CONTAINER["args"], composed("nvidia")["command"], composed("dri")["command"]):
        assert command == ["serve", "--device", "gpu"]


def test_the_grace_period_outlasts_the_longest_build_and_run():
    longest = DEFAULTS["build_timeout_s"] + DEFAULTS["max_timeout_s"]
    _, pause = CONTAINER["lifecycle"]["preStop"]["exec"]["command"]
    assert POD["terminationGracePeriodSeconds"] > int(pause) + longest
    assert int(composed("cpu")["stop_grace_period"].removesuffix("s")) > longest


def test_the_image_and_the_pod_look_for_the_driver_where_gke_mounts_it():
    assert {"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"} in CONTAINER["env"]
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (ROOT / "Dockerfile").read_text()


def test_the_build_context_has_all_that_the_image_copies():
    let_in = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")]
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert sorted(source for line in copies for source in line.split()) == sorted(let_in)
