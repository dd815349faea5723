"""When the search for keepers runs in a job, what it says, and what it does where it cannot run."""

import json
import os
import re
import signal
import textwrap

import pytest
from lab import INSPECT, MIB, PROGRAMS, PYTHONS, TORCH_PYTHON, line_of

PRELUDE = """
import collections, functools, sys, threading, time
import gpu
from keepers.arrays import Array
"""
IN_A_THREAD = """
    def serve(limit):
        cell = lambda: limit + len(answers)
        answers = []
        for _ in range(limit):
            answers.append(Array())
            Array()
    thread = threading.Thread(target=serve, args=[40])
    thread.start(), thread.join()
"""
GROWS = """
    kept = {container}
    for _ in range(60):
        kept.append(Array())
        Array()
        time.sleep(0.002)
    gpu.say(), input()
"""


def script(lab, code):
    return lab.script(PRELUDE + textwrap.dedent(code), "job.py")


def check(lab, argv, *words, **settings):
    result = lab.cudaclean("check", "--json", *words, "--", *argv, **settings)
    return json.loads(result.stdout)


def test_a_threads_local_is_named_on_every_python_with_a_gil(lab, python):
    (finding,) = check(lab, [python, script(lab, IN_A_THREAD)[1]])["findings"]
    if python.parent.parent.name.endswith("t"):
        assert (finding["kept_by"], finding["keeper"]) == ([], None)
        assert "No keeper is named: the search needs a Python with the GIL" in finding["message"]
    else:
        assert finding["message"].startswith("`answers` in serve() keeps 40 tensors (40.0 MiB)")
        assert (finding["kept_by"], finding["keeper"]["kept_as"]) == (["answers"], "container")


def test_an_error_that_ends_the_job_is_not_blamed_for_its_functions_variables(lab):
    code = """
        def main():
            answers = []
            for _ in range(40):
                answers.append(Array()), Array()
            raise KeyError("another error")
        main()
    """
    (finding,) = check(lab, script(lab, code))["findings"]
    assert finding["message"].startswith("`answers` in main() keeps 40 tensors (40.0 MiB)")
    assert finding["kept_by"] == ["answers"]


def test_with_the_search_off_the_finding_stands_and_says_why(lab):
    (finding,) = check(lab, script(lab, IN_A_THREAD), CUDACLEAN_KEEPERS="off")["findings"]
    assert (finding["bytes"], finding["kept_by"]) == (40 * MIB, [])
    assert "CUDACLEAN_KEEPERS=off" in finding["message"]


def test_no_search_runs_unasked_or_after_an_error_that_was_caught(lab):
    code = """
        import os
        sys.addaudithook(lambda event, _: event == "sys._current_frames" and os._exit(7))
        kept = [(Array(), Array()) [0] for _ in range(40)]
        try:
            gpu.alloc(1 << 40)
        except RuntimeError:
            time.sleep(0.5)
        raise KeyError("another error")
    """
    argv = script(lab, code)
    assert lab.run(argv).returncode == 1
    assert lab.cudaclean("check", "--", *argv).returncode == 7


def test_the_owner_asks_and_the_finding_gains_its_keeper(lab):
    job = lab.start(script(lab, GROWS.format(container="[]")))
    job.line()
    before = lab.cudaclean("inspect").stdout
    assert f"cudaclean-inspect --pid {job.pid} --keepers" in before
    asked = lab.cudaclean("inspect", "--pid", job.pid, "--keepers")
    assert asked.returncode == 0
    assert re.search(r"60.0 MiB +60  `kept` +container", asked.stdout)
    words = "`kept` keeps 60 tensors (60.0 MiB); 1.0 MiB more each step"
    cause, _, fix, forecast, *rest = asked.stdout.partition("Findings\n")[2].splitlines()
    assert cause == f"  growth: {words} (pid {job.pid})"
    assert (fix.split()[0], "cuda:0 is full in" in forecast, len(rest) < 12) == ("Fix:", True, True)
    assert not list(lab.ledgers.glob("*.ask"))


@pytest.mark.parametrize(("bound", "fills"), [(100, False), (5000, True)])
def test_a_bounded_container_is_predicted_to_fill_the_gpu_only_if_it_can(lab, bound, fills):
    job = lab.start(script(lab, GROWS.format(container=f"collections.deque(maxlen={bound})")))
    job.line()
    (finding,) = lab.inspect("--pid", job.pid, "--keepers")["findings"]
    assert finding["keeper"]["bytes_when_full"] == bound * MIB
    assert (finding["seconds_to_full"] is not None) == fills


def test_asking_says_why_it_cannot(lab):
    def ask(job):
        result = lab.run([INSPECT, "--pid", job.pid, "--keepers"], shim=False)
        assert (result.returncode, "Tensors" in result.stdout) == (2, True)
        return result.stderr

    job = lab.start(script(lab, GROWS.format(container="[]")), CUDACLEAN_KEEPERS="off")
    job.line()
    assert "CUDACLEAN_KEEPERS=off" in ask(job)
    job.end(signal.SIGKILL)
    assert "it is not running" in ask(job)
    assert "--keepers needs --pid" in lab.cudaclean("inspect", "--keepers").stderr


@pytest.mark.root
def test_root_does_not_run_code_in_another_users_job(lab):
    job = lab.start(script(lab, GROWS.format(container="[]")))
    job.line()
    for path in (lab.ledgers, *lab.ledgers.iterdir()):
        os.chown(path, 65534, 65534)
    result = lab.cudaclean("inspect", "--pid", job.pid, "--keepers", "--ledgers-only")
    assert (result.returncode, "only its owner" in result.stderr) == (2, True), result.stderr


def test_a_huge_dataset_and_a_long_chain_do_not_hide_the_keeper(lab):
    code = """
        dataset = [{"text": [number]} for number in range(1_000_000)]
        chain = None
        for _ in range(20_000):
            chain = [chain]
        state = {"log": {"steps": []}}
        for _ in range(2000):
            state["log"]["steps"].append(Array(1024))
            Array()
        __import__("os")._exit(0)
    """
    (finding,) = check(lab, script(lab, code))["findings"]
    assert finding["kept_by"] == ['state["log"]["steps"]']


def test_a_keepers_name_stays_text(lab):
    code = """
        kept = {"\\x1b[2J\\n\\0\\udc80<b>": []}
        for _ in range(40):
            next(iter(kept.values())).append(Array()), Array()
    """
    text = lab.cudaclean("check", "--", *script(lab, code)).stdout
    assert text.startswith(r'growth: `kept["\x1b[2J\x0a\udc80<b>"]` keeps 40')


TWO_LINES = """
    import torch
    def first():
        return torch.ones(1 << 18, device="cuda")  # first
    def second():
        return torch.ones(1 << 19, device="cuda")  # second
    pairs = []
    for _ in range(40):
        pairs.append({"a": first(), "b": second()})
        torch.ones(8, device="cuda")
"""


@pytest.mark.torch
def test_lines_with_one_keeper_are_one_finding_and_a_baseline_knows_each(lab):
    _, path = lab.script(TWO_LINES)
    argv = [TORCH_PYTHON, path]
    report = check(lab, argv, "--json-out", "report.json", frameworks=True)
    (finding,) = report["findings"]
    assert (finding["bytes"], finding["kept_by"]) == (120 * MIB, ['pairs[*]["b"]', 'pairs[*]["a"]'])
    lines = [line_of(path, mark) for mark in ("# second", "# first")]
    assert [one["line"] for one in finding["lines"]] == lines
    baseline = ["--baseline", "report.json"]
    again = check(lab, argv, *baseline, "--save-baseline", "saved.json", frameworks=True)
    saved = json.loads((lab.folder / "saved.json").read_text())["findings"]
    assert [one["bytes"] for one in saved] == [40 * MIB, 80 * MIB]
    unsearched = check(lab, argv, *baseline, frameworks=True, CUDACLEAN_KEEPERS="off")
    assert (again["result"], unsearched["result"]) == ("passed", "passed")


@pytest.mark.torch
def test_it_runs_none_of_the_programs_code_and_keeps_no_tensor(lab):
    code = """
        import gc, os, threading, torch
        def guard(*_, **__):
            if threading.get_ident() != threading.main_thread().ident:
                os._exit(7)
        class Meta(type):
            def __getattribute__(cls, name):
                return guard() or super().__getattribute__(name)
            def __hash__(cls):
                return guard() or 1
        class Odd(dict, metaclass=Meta):
            __iter__ = __len__ = items = __getattr__ = guard
            __dict__ = __class__ = property(guard)
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *arguments, **named):
                return guard() or super().__torch_function__(*arguments, **named)
        gc.disable()
        odd = Odd(first=torch.ones(4, device="cuda").as_subclass(Watched))
        weight = torch.ones(1 << 18, device="cuda", requires_grad=True)
        def step(total):
            scratch = torch.ones(1 << 20, device="cuda")
            return total + (weight * scratch[: 1 << 18]).sum()
        total = 0
        with torch.autograd.graph.saved_tensors_hooks(lambda one: [one], guard):
            for _ in range(40):
                total = step(total)
        del total
        print(torch.cuda.memory_allocated(), gc.isenabled())
    """
    argv = [TORCH_PYTHON, lab.script(code)[1]]
    result = lab.cudaclean("check", "--", *argv, frameworks=True)
    assert result.stdout.splitlines()[0] == f"{MIB + 512} False"
    assert "`total` keeps an autograd graph, and through it 40 tensors" in result.stdout


@pytest.mark.torch
def test_pinned_host_memory_is_called_that(lab):
    code = """
        import torch
        offloaded = []
        for _ in range(40):
            offloaded.append(torch.rand(1 << 18, device="cuda").to("cpu", non_blocking=True))
    """
    result = lab.cudaclean("check", "--", TORCH_PYTHON, lab.script(code)[1], frameworks=True)
    assert "growth: `offloaded` keeps 40.0 MiB of pinned host memory" in result.stdout
    assert result.stdout.endswith(
        "2.0 MiB left in framework caches, 40.0 MiB of pinned host memory.\n"
    )


@pytest.mark.pythons
def test_a_pytorch_that_hides_what_graphs_saved_gets_a_guess_that_says_so(lab):
    argv = [
        PYTHONS.parent / "venv-torch3.8/bin/python",
        PROGRAMS / "tensors/leak_validation_graphs.py",
    ]
    (finding,) = check(lab, argv, frameworks=True, CUDASIM_PAUSE_AT_EXIT=1)["findings"]
    assert finding["message"].startswith("`total` in main() probably keeps an autograd graph")
