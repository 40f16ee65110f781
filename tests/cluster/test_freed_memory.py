"""Workers keep the memory that they free, if they are configured as the manual and recipes say."""

import os
import re
import subprocess
import sys

import psutil
from distributed import Client

from tests.cluster.harness import PATIENCE, ROOT, Cluster


def test_the_manuals_setting_is_the_recipes_and_unsets_only_that(processes, tmp_path, monkeypatch):
    for name in ("MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS"):  # Any earlier nanny has set them.
        monkeypatch.delenv(name, raising=False)
    (setting,) = re.findall(r"```yaml\n(.*?)\n```", (ROOT / "docs/cluster.md").read_text(), re.S)
    subprocess.run([ROOT / "cluster/tls.sh", tmp_path / "tls.yaml"], check=True)
    assert setting.removeprefix("distributed:") in (tmp_path / "tls.yaml").read_text()

    (tmp_path / "manual.yaml").write_text(setting)
    cluster = Cluster(processes, "--no-dashboard")
    processes.start(
        *(sys.executable, "-m", "distributed.cli.dask_worker", cluster.address),
        *("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"),
        env={"DASK_CONFIG": str(tmp_path / "manual.yaml")},
    )
    with Client(cluster.address) as client:
        client.wait_for_workers(1, PATIENCE)
        environment = psutil.Process(*client.run(os.getpid).values()).environ()
    assert "MALLOC_TRIM_THRESHOLD_" not in environment
    assert environment["OMP_NUM_THREADS"] == "1"
