"""No signal comes while data flows in bulk, and ranks that only talk to each other are no flow."""

import signal
import textwrap

import pytest
from endings import OWN_NETWORK
from lab import alive, wait_until
from programs.work.enders import OUR_OWN_TERM, orphan
from programs.work.store import Store

PIECE, PIECES = 1 << 16, 30
SENDER = f"""
import gpu, os, signal, socket, subprocess, sys, threading, time
def pour(write):
    for piece in range({PIECES}):
        write(bytes({PIECE}))
        if piece == 0:
            gpu.say(os.getpid())
        time.sleep(0.1)
    write.__self__.close()
    open("finished", "w").close()
    time.sleep(600)
gpu.start(); gpu.alloc(gpu.MIB)
"""
# With a handler, TERM does not wait for a file that only grows.
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: os._exit(0)); "
FLOWS = {
    "socket": "pour(socket.create_connection(('127.0.0.1', {port})).sendall)",
    "pipe": "pour(subprocess.Popen(['sh', '-c', 'cat >/dev/null'], 0, stdin=-1).stdin.write)",
    "appended file": "pour(open('predictions.jsonl', 'ab', 0).write)",
    "file, with a handler": HANDLER + "pour(open('model.pt', 'wb', 0).write)",
}


def sender(lab, code):
    return lab.script(SENDER + textwrap.dedent(code))


def end_by_plain_term(lab, argv):
    job = lab.start(argv, shim=False)
    job.line()
    job.end(signal.SIGTERM)


@pytest.mark.parametrize("end", [end_by_plain_term, *OUR_OWN_TERM])
@pytest.mark.parametrize("flow", FLOWS)
def test_a_flow_finishes_and_then_the_memory_returns(lab, end, flow):
    with Store() as store:
        end(lab, sender(lab, FLOWS[flow].format(port=store.port)))
    assert (lab.folder / "finished").exists() == (end is not end_by_plain_term)
    assert lab.sim.used() == 0


def test_a_forked_upload_with_no_shim_is_unsure_and_finishes_even_if_named(lab):
    with Store() as store:
        job = lab.start(
            sender(lab, "os.fork() or " + FLOWS["socket"].format(port=store.port)), shim=False
        )
        pid = int(job.line())
        assert job.end() == 0
        said = lab.cudaclean("reap", "--yes").stdout
        assert alive(pid) and "it is still writing" in said
        assert lab.cudaclean("reap", "--yes", "--pid", pid).returncode == 0
        assert (wait_until(lambda: store.sizes), lab.sim.used()) == ([PIECE * PIECES], 0)


def test_the_inspector_shows_that_a_write_has_half_an_hour(lab):
    with Store() as store:
        _, pid = orphan(lab, sender(lab, FLOWS["socket"].format(port=store.port)))
        wait_until(lambda: "up to 29 min more" in " ".join(lab.cudaclean("inspect").stdout.split()))
        (holder,) = lab.inspect()["holders"]
        assert (holder["pid"], holder["wait"]["for"]) == (pid, "write")


EXCHANGE = """
    server = socket.create_server(("127.0.0.1", 0))
    link = socket.create_connection(server.getsockname())
    if os.fork() == 0:
        peer = server.accept()[0]
        link.close()
        while data := peer.recv(1 << 20):
            peer.sendall(data)
        os._exit(0)
    gpu.say(os.getpid())
    while True:
        os.write(link.fileno(), bytes(1 << 15))
        link.recv(1 << 15, socket.MSG_WAITALL)
        time.sleep(0.01)
"""


@pytest.mark.parametrize("network", [[], OWN_NETWORK], ids=["ours", "its own"])
@pytest.mark.parametrize("end", OUR_OWN_TERM)
def test_an_exchange_between_ranks_holds_up_nothing(lab, end, network):
    end(lab, [*network, *sender(lab, EXCHANGE)])
    assert lab.sim.used() == 0


@pytest.mark.parametrize("orphans", ["end", "report"], ids=["the watch", "reap"])
def test_an_idle_rank_lives_until_its_fellow_has_written(lab, orphans):
    writer = sender(lab, FLOWS["appended file"])
    waiter = sender(
        lab,
        """
        signal.signal(signal.SIGTERM, lambda *_: (gpu.say(os.path.exists("finished")), os._exit(0)))
        gpu.say(os.getpid())
        time.sleep(600)
        """,
    )
    launcher = f"""
        import os, subprocess, time
        subprocess.Popen({waiter}, env=dict(os.environ, LOCAL_RANK="1"))
        input()
        subprocess.run({writer}, env=dict(os.environ, LOCAL_RANK="0"))
    """
    job = lab.start(lab.script(launcher), CUDACLEAN_ORPHANS=orphans)
    job.line()
    job.tell()
    job.line()
    job.end(signal.SIGKILL)
    if orphans == "report":
        wait_until(lambda: job.messages().count("runs on") == 2)
        assert lab.cudaclean("reap", "--yes").returncode == 0
    assert job.line() == "True"
    wait_until(lambda: lab.sim.used() == 0)
