"""The Ray Serve application on two local nodes, the Kubernetes manifests and the Dockerfile."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import kubernetes_validate
import psutil
import pytest
import ray
import yaml
from ray import serve
from ray.cluster_utils import Cluster
from ray.serve.schema import ServeDeploySchema

from frcnn.model.cache import cache_dir
from frcnn.service.cluster import build
from frcnn.weights.catalogue import BUILT_IN_FILE
from tests.servers import until
from tests.support import ASTRONAUT, ROOT

pytestmark = pytest.mark.filterwarnings("ignore")


def test_hadolint_is_clean():
    assert subprocess.run(["hadolint", ROOT / "docker/Dockerfile"]).returncode == 0


def test_the_manifests_pass_schema_validation():
    manifests = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    kinds = [kubernetes_validate.validate(manifest, "1.34", strict=True) for manifest in manifests]
    assert len(kinds) == 4


@pytest.fixture
def url(tmp_path, monkeypatch):
    """The shipped config and a second model, on two nodes with room for one replica each."""
    # Without this file, Ray's head asks cloud metadata addresses where it is, reporting or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("FRCNN_CACHE_DIR", str(cache_dir()))
    monkeypatch.setenv("HOME", str(tmp_path))
    config = ServeDeploySchema(**yaml.safe_load((ROOT / "deploy/ray.yaml").read_text()))
    (application,) = config.applications
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    node = {"num_cpus": 2, "object_store_memory": 100_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(cluster.address)
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
        (folder := tmp_path / "models").mkdir()
        (folder / "other.safetensors").symlink_to(BUILT_IN_FILE)
        bound = build(application.args | {"models": str(folder)})._bound_deployment
        options = application.deployments[0].model_dump(exclude_unset=True)
        options["autoscaling_config"]["min_replicas"] = 2
        serve.run(bound.options(**options).bind(*bound.init_args))
        yield f"http://127.0.0.1:{port}"
    finally:
        serve.shutdown()
        ray.shutdown()
        cluster.shutdown()


def replicas():
    details = serve.context._get_global_client().get_serve_details()
    found = details["applications"]["default"]["deployments"]["Replica"]["replicas"]
    return {
        replica["pid"]: replica["node_id"] for replica in found if replica["state"] == "RUNNING"
    }


def test_replicas_answer_as_one_server_does_and_outlive_a_kill(url, detector):
    image, expected = ASTRONAUT.read_bytes(), detector.detect(ASTRONAUT).model_dump()

    def send(_):
        response = httpx.post(f"{url}/detect", files={"image": image}, timeout=120)
        return response.json() if response.is_success else response.status_code

    other = httpx.post(f"{url}/detect?model=other", content=image, timeout=120)
    assert other.json() == expected | {"model": "other"}

    before = replicas()
    assert len(set(before.values())) == 2
    with ThreadPoolExecutor(8) as threads:
        busy = {pid: psutil.Process(pid).cpu_times().user for pid in before}
        assert list(threads.map(send, range(24))) == [expected] * 24
        assert all(psutil.Process(pid).cpu_times().user > busy[pid] + 0.3 for pid in before)

        answers = threads.map(send, range(40))
        next(answers)
        os.kill(victim := next(iter(before)), signal.SIGKILL)
        # Only the requests that were inside the killed replica may fail.
        assert sum(answer != expected for answer in answers) <= 4
        until(lambda: len(replicas().keys() - {victim}) == 2, 180)
        assert list(threads.map(send, range(8))) == [expected] * 8
