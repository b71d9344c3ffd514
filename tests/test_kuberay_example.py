"""The manifest in the docs has what KubeRay's schema and operator require, and opens every worker."""

import importlib.util
import re

import yaml

from tests.support.clusters import ROOT


def test_it_has_a_token_and_the_setting_in_every_ray_container():
    section = (ROOT / "docs" / "platforms.md").read_text().partition("\n## KubeRay\n")[2]
    manifest = yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])
    spec = manifest["spec"]

    assert (manifest["apiVersion"], manifest["kind"]) == ("ray.io/v1", "RayCluster")
    assert spec["authOptions"] == {"mode": "token"}
    assert tuple(map(int, spec["rayVersion"].split("."))) >= (2, 52, 0)  # the operator's bound for tokens
    for group in spec["workerGroupSpecs"]:
        assert group["groupName"] and group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert importlib.util.find_spec(variables["RAY_preload_python_modules"])
