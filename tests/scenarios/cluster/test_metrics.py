"""`cudaclean metrics` and its alert rules, also under a real Prometheus."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

from lab import CONTEXT, CUDACLEAN, GIB, MIB, PATIENCE, UNOWNED, wait_until
from programs.cluster import CLUSTER_FILES, HERE, free_port, get, servers
from programs.machines import samples

ABANDONED = 64 * MIB + CONTEXT
RULES = CLUSTER_FILES / "prometheus-alerts.yml"
TRAINER = """
    import gpu, os, time
    gpu.start(); gpu.alloc(64 << 20)
    if os.fork() == 0:
        gpu.say("forked")
    time.sleep(600)
"""


def abandon(lab):
    job = lab.start(lab.script(TRAINER), shim=False)
    job.line()
    job.end(signal.SIGKILL)


def on_gpu(lab, name, gpu=0):
    return f'gpu_{name}{{gpu="{gpu}",uuid="{lab.sim.uuid(gpu)}"}}'


def serve(lab, address="0", *words, **settings):
    job = lab.start([CUDACLEAN, "metrics", "--listen", address, *words], shim=False, **settings)
    wait_until(lambda: "\n" in job.messages())
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", job.messages())[1])
    # A scrape forks, and AddressSanitizer's allocator can hang a child that is forked while the
    # server's threads start.
    threads = Path(f"/proc/{job.pid}/task")
    wait_until(lambda: all(") S " in stat.read_text() for stat in threads.glob("*/stat")))
    return job, port


def promtool(*words, page=None):
    argv = [servers() / "bin/promtool", *words]
    return subprocess.run(argv, input=page, text=True, check=False).returncode


def test_holders_add_no_series_but_their_users(lab):
    idle = samples(lab.cudaclean("metrics").stdout)
    abandon(lab)
    page = lab.cudaclean("metrics").stdout
    seen = samples(page)
    assert {name for name in seen if not name.startswith("user_")} == idle.keys()
    assert [seen[on_gpu(lab, "abandoned_bytes", gpu)] for gpu in (0, 1)] == [ABANDONED, 0]
    assert seen['holders{verdict="abandoned"}'] == seen['findings{kind="inherited-holder"}'] == 1
    assert [value for name, value in seen.items() if name.startswith("up")] == [1, 1, 1]
    assert promtool("check", "metrics", page=page) == 0


def test_a_textfile_is_written(lab):
    abandon(lab)
    file = lab.folder / "gpu.prom"
    assert lab.cudaclean("metrics", "--textfile", file).stdout == ""
    assert samples(file.read_text())[on_gpu(lab, "abandoned_bytes")] == ABANDONED
    assert lab.cudaclean("metrics", "--textfile", lab.folder / "no/file").returncode == 2


def test_what_cannot_be_seen_is_down_and_has_no_figures(lab):
    lab.sim.set_condition(1, health="lost")
    lab.ledgers.mkdir()
    (lab.ledgers / "junk.ledger").write_text("junk" * 4096)
    seen = samples(lab.cudaclean("metrics").stdout)
    assert [value for name, value in seen.items() if 'gpu="1"' in name] == [0]
    assert (seen[on_gpu(lab, "up")], seen['up{source="ledgers"}']) == (1, 0)


def test_a_hung_nvml_is_reported_at_every_scrape(lab):
    _, port = serve(lab, CUDASIM_FAULTS="nvmlInit=hang", CUDACLEAN_NVML_TIMEOUT="300ms")
    for _ in range(2):
        seen = samples(get(port))
        assert (seen['up{source="nvml"}'], seen['up{source="processes"}']) == (0, 1)
        assert not any(name.startswith("gpu_") for name in seen)


def test_slow_and_junk_clients_stop_no_scrape(lab):
    server, port = serve(lab, ":0")
    with contextlib.ExitStack() as stack:

        def send(data):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            client.sendall(data)
            return client

        idle = [send(b"GET /met") for _ in range(100)]
        send(b"GET /metrics HTTP/1.1\r\n\r\n").close()
        for request, status in {
            b"GET /metrics?x=1 HTTP/1.0\r\n\r\n": b"200",
            b"GET /metrics HTTP/1.0\n\n": b"200",
            b"GET /metrics HTTP/1.1\nHost: a\r\nAccept: */*\n\r\n": b"200",
            b"HEAD /metrics HTTP/1.1\r\n\r\n": b"200",
            b"\0\xff junk\n\n": b"400",
            b"GET /metrics HTTP/1.1\r\n".ljust(8192, b"a"): b"400",
            b"GET /other HTTP/1.1\r\n\r\n": b"404",
            b"POST /metrics HTTP/1.1\r\nContent-Length: 9\r\n\r\n": b"405",
        }.items():
            assert send(request).recv(4096).split()[1] == status
        assert idle[0].recv(4096) == b""  # the oldest made room
        assert samples(get(port))['up{source="nvml"}'] == 1
    assert server.end(signal.SIGTERM) == 0


def test_a_client_that_trickles_is_dropped(lab):
    _, port = serve(lab)
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as client:

        def dropped():
            try:
                client.sendall(b"a")
            except ConnectionError:
                return True
            time.sleep(0.5)  # too slow to reach the limit on the size

        wait_until(dropped)


def test_a_bad_or_taken_address_is_refused(lab):
    _, taken = serve(lab, "localhost:0")
    for address in (taken, "65536", "-1", "127.0.0.1", "127.0.0.1:", "::1:0", "port"):
        assert lab.cudaclean("metrics", f"--listen={address}").returncode == 2, address


def test_the_rules_pass_promtool():
    assert promtool("check", "rules", RULES) == 0
    assert promtool("test", "rules", HERE / "alerts_test.yml") == 0


def test_an_abandoned_holder_fires_the_alert_and_shows_on_the_dashboard(lab):
    _, exporter = serve(lab)
    # The waiting times are promtool's to test.
    (lab.folder / "rules.yml").write_text(re.sub(r"for: \d+m", "for: 0s", RULES.read_text()))
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "250ms"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [
            {"job_name": "gpus", "static_configs": [{"targets": [f"127.0.0.1:{exporter}"]}]}
        ],
    }
    (lab.folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    argv = [servers() / "bin/prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"]
    prometheus = lab.start(argv, shim=False)
    abandon(lab)
    wait_until(lambda: "Server is ready" in prometheus.messages())

    def alerts():
        return json.loads(get(port, "/api/v1/alerts"))["data"]["alerts"]

    (alert,) = wait_until(alerts)
    assert (alert["labels"]["alertname"], alert["state"]) == ("GpuMemoryAbandoned", "firing")
    assert (alert["labels"]["uuid"], float(alert["value"])) == (lab.sim.uuid(0), ABANDONED)

    def values(panel):
        (target,) = panel["targets"]
        query = urllib.parse.urlencode({"query": target["expr"].replace("$instance", ".*")})
        series = json.loads(get(port, f"/api/v1/query?{query}"))["data"]["result"]
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(legend <= one["metric"].keys() for one in series)
        return sorted(float(one["value"][1]) for one in series)

    dashboard = json.loads((CLUSTER_FILES / "grafana-dashboard.json").read_text())
    panels = {panel["title"]: panel for panel in dashboard["panels"]}
    idle_time = panels.pop("Longest idle time by user")
    wait_until(lambda: values(idle_time) > [0])  # which takes a second scrape, as increase() does
    assert {title: values(panel) for title, panel in panels.items()} == {
        "Abandoned memory": [ABANDONED],
        "Stuck holders": [0],
        "Sources and GPUs that cannot be read": [0],
        "Memory in use": [ABANDONED + 2 * UNOWNED],
        "Share of each GPU in use": [UNOWNED / GIB, (ABANDONED + UNOWNED) / GIB],
        "Abandoned memory by GPU": [0, ABANDONED],
        "Memory in no ledger": [UNOWNED, ABANDONED + UNOWNED],
        "Holders by verdict": [0, 0, 0, 0, 1],
        "Findings": [0, 0, 0, 0, 0, 0, 0, 1],
        "Memory by user": [ABANDONED],
        "Idle memory by user": [ABANDONED],
        "Out-of-memory failures in the last hour": [0],
        "Growing jobs": [0],
        "Ended by the timer in the last hour": [0],
    }
    metric, label = re.findall(r"\w+", dashboard["templating"]["list"][1]["query"])[1:]
    machines = json.loads(get(port, f"/api/v1/label/{label}/values?match[]={metric}"))["data"]
    assert machines == [f"127.0.0.1:{exporter}"]
    assert lab.cudaclean("reap", "--yes", "--unattended", "--idle=0").returncode == 0
    wait_until(lambda: not alerts())
    assert values(panels["Ended by the timer in the last hour"]) > [0]
