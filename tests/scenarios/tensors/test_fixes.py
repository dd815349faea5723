"""Each cause of running out, on a GPU of 1 GiB: with the printed fix, the job fits."""

import os
import re
import signal
import textwrap

import pytest
import test_causes
from lab import CUDACLEAN, TORCH_PYTHON, line_of, wait_until
from test_verdicts import OFFLINE

pytestmark = pytest.mark.torch

PRELUDE = f"""{test_causes.PRELUDE}
import io, os, sys
FIX = os.environ.get("FIX")
def layers(count, width):
    each = [torch.nn.Linear(width, width, device="cuda") for _ in range(count)]
    return torch.nn.Sequential(*each)
"""
TRAINER = """
        import transformers
        def trainer(width, **settings):
            config = transformers.GPT2Config(
                n_layer=4, n_head=2, n_embd=width, n_positions=64, vocab_size=16384, use_cache=False
            )
            words = torch.ones(64, dtype=torch.long)
            texts = [{"input_ids": words, "labels": words}] * 512
            arguments = transformers.TrainingArguments(
                ".", max_steps=3, save_strategy="no", disable_tqdm=True, **settings
            )
            model = transformers.GPT2LMHeadModel(config)
            return transformers.Trainer(
                model, arguments, train_dataset=texts, compute_metrics=lambda result: {}
            )
"""
# The cause; the program, in which FIX applies the fix; and the fix, whose one group becomes FIX.
CASES = {
    "views": (
        "leak",
        """
        encoder, store = layers(1, 1024).requires_grad_(False), []
        for _ in range(100):
            hidden = encoder(torch.rand(8192, 1024, device="cuda"))  # named
            store.append(eval(f"hidden[0]{FIX or ''}"))
        """,
        r"store a (\.clone\(\)) of the slice",
    ),
    "graph-beside-a-large-model": (
        "leak",
        """
        weights, model = take(930), layers(1, 256)
        def main(total=0):
            for _ in range(400):
                loss = model(torch.rand(1024, 256, device="cuda")).sum()  # named
                total = total + eval(f"loss{FIX or ''}")
        main()
        """,
        r"put (\.detach\(\)) or .item\(\) into `total`",
    ),
    "outputs-with-graphs": (
        "leak",
        """
        model, kept = layers(1, 1024), []
        for _ in range(40):
            output = model(torch.rand(4096, 1024, device="cuda"))  # named
            kept.append(eval(f"output{FIX or ''}"))
        """,
        r"store .item\(\) or (\.detach\(\)\.cpu\(\)) in `kept`",
    ),
    "trainer-gathers": (
        "leak",
        TRAINER
        + """
        settings = eval(f"dict({FIX or ''})")
        trainer(32, per_device_eval_batch_size=4, **settings).evaluate(  # named
            [{"input_ids": torch.ones(64).long(), "labels": torch.ones(64).long()}] * 160
        )
        """,
        r"set (eval_accumulation_steps=1)",
    ),
    "trainer-at-a-batch-of-one": (
        "model-state",
        TRAINER
        + """
        settings = eval(f"dict({FIX or ''})")
        trainer(1024, per_device_train_batch_size=1, **settings).train()  # named
        """,
        r'set (optim="adafactor")',
    ),
    "adam": (
        "model-state",
        """
        model = layers(18, 2048).requires_grad_(not FIX)
        model.append(layers(1, 2048))
        optimizer = torch.optim.AdamW(one for one in model.parameters() if one.requires_grad)
        model(torch.rand(1, 2048, device="cuda")).sum().backward()
        optimizer.step()  # named
        """,
        r"so far, of about 608.\d MiB.*\n.* or train (adapters)",
    ),
    "adams-copies": (
        "model-state",
        """
        model = layers(14, 2048)
        optimizer = eval(f"torch.optim.AdamW(model.parameters(), {FIX or ''})")
        model(torch.rand(1, 2048, device="cuda")).sum().backward()
        optimizer.step()  # named
        """,
        r"give the optimizer (fused=True)",
    ),
    "batch": (
        "large-step",
        """
        parts = [part for one in layers(8, 2048) for part in (one, torch.nn.GELU())]
        model = torch.nn.Sequential(*parts)
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in (2048, 2048, int(2048 * float(FIX or 4))):
            optimizer.zero_grad()
            model(torch.rand(batch, 2048, device="cuda")).square().sum().backward()  # named
            optimizer.step()
        """,
        r"a smaller batch, at most (1\.[4-9]) times the largest that ran",
    ),
    "checkpoint": (
        "leftover",
        """
        model, saved = layers(8, 2048), io.BytesIO()
        torch.save(model.state_dict(), saved), saved.seek(0)
        checkpoint = torch.load(saved, map_location=FIX or "cuda")  # named
        model.load_state_dict(checkpoint)
        for _ in range(3):
            model(torch.rand(9216, 2048, device="cuda")).mean().backward()
            model.zero_grad()
        """,
        r'in `checkpoint`\n.*\n.*map_location="(cpu)"',
    ),
    "retry": (
        "leftover",
        """
        model = layers(16, 1024)
        def step(batch):
            model(torch.rand(batch, 1024, device="cuda")).sum().backward()  # named
        try:
            step(32768)
        except torch.OutOfMemoryError:
            FIX or step(8192)
        step(8192)
        """,
        r"try again (after) the except block",
    ),
    "graph-pools": (
        "stranded",
        """
        model = torch.nn.Sequential(torch.nn.Linear(256, 8192), torch.nn.Linear(8192, 16))
        model.cuda().requires_grad_(False)
        inputs, graphs = torch.rand(6144, 256, device="cuda"), []
        shared = torch.cuda.graph_pool_handle()
        for rows in range(6144, 3000, -256):
            graph = torch.cuda.CUDAGraph()
            with eval(FIX or "torch.cuda.graph(graph)"):
                graphs.append((graph, model(inputs[:rows])))  # named
        """,
        r"give all graphs one pool: (torch.cuda.graph\(graph, pool=shared\))",
    ),
}


def run(lab, code, **settings):
    _, path = lab.script(PRELUDE + textwrap.dedent(code), "job.py")
    settings.update(
        OFFLINE, frameworks=True, CUDACLEAN_EXPLAIN_DEADLINE="60s", CUDASIM_PAUSE_AT_EXIT=1
    )
    return lab.run([TORCH_PYTHON, path], timeout=240, CUDA_VISIBLE_DEVICES=0, **settings)


def fail(lab, code, cause, **settings):
    """Under the preload alone. Returns the shim's last message."""
    result = run(lab, code, **settings)
    messages = test_causes.MESSAGE.findall(result.stderr)
    assert (result.returncode, bool(messages)) == (1, True), result.stderr
    for lines in map(str.splitlines, messages):
        assert (len(lines) <= 15, lines[2].startswith("  Fix: ")) == (True, True), lines
    finding = lab.inspect()["findings"][-1]
    assert finding["cause"] == cause, messages[-1]
    assert finding["line"] == line_of(lab.folder / "job.py", "# named")
    return messages[-1]


def fits(lab, code, **settings):
    result = run(lab, code, **settings)
    assert result.returncode == 0, result.stderr


def fix_in(message, pattern):
    fix = re.search(pattern, message)
    assert fix, message
    return fix[1]


@pytest.mark.parametrize("name", CASES)
def test_the_printed_fix_makes_the_job_fit(lab, name):
    cause, code, pattern = CASES[name]
    fits(lab, code, FIX=fix_in(fail(lab, code, cause), pattern))


@pytest.mark.parametrize("name", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_the_allocators_setting_is_added_to_the_users_own(lab, name):
    code, _ = test_causes.CASES["fragmentation"]
    own = "expandable_segments:False, garbage_collection_threshold:0.9"
    message = fail(lab, code, "fragmentation", **{name: own})
    value = fix_in(message, rf"Fix: set {name}=(\S+)\n")
    assert value == "garbage_collection_threshold:0.9,expandable_segments:True"
    fits(lab, code, **{name: value})


def test_a_limit_is_raised(lab):
    code = 'first = take(200); torch.empty(100 << 20, dtype=torch.uint8, device="cuda")  # named'
    fix_in(fail(lab, code, "limit", CUDACLEAN_LIMIT="256MiB"), r"CUDACLEAN_LIMIT.*\n.*\n.*(raise)")
    fits(lab, code, CUDACLEAN_LIMIT="512MiB")


HOLDER = "import gpu; gpu.start(); gpu.alloc(800 << 20); gpu.say(); input()"
NEEDS = 'torch.empty(300 << 20, dtype=torch.uint8, device="cuda")  # named'


def test_a_neighbour_is_waited_for(lab):
    other = lab.start(lab.script(HOLDER))
    other.line()
    command = fix_in(fail(lab, NEEDS, "neighbour"), r"cudaclean (run --wait-for SIZE --) \.\.\.")
    words = [CUDACLEAN, *command.replace("SIZE", "400MiB").split(), TORCH_PYTHON, "job.py"]
    waiting = lab.start(words, shim=False, frameworks=True, CUDA_VISIBLE_DEVICES=0)
    wait_until(waiting.messages)
    other.tell(), other.end()
    assert waiting.end() == 0


def test_the_jobs_own_workers_are_named_and_ended(lab):
    code = f"""
        import re, subprocess
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        worker = subprocess.Popen([sys.executable, "-c", {HOLDER!r}], **pipes)
        worker.stdout.readline()
        print(worker.pid, flush=True)
        try:
            {NEEDS}
        except torch.OutOfMemoryError:
            input()
            worker.wait()
            take(300)
    """
    _, path = lab.script(PRELUDE + textwrap.dedent(code), "job.py")
    job = lab.start([TORCH_PYTHON, path], frameworks=True, CUDACLEAN_EXPLAIN_DEADLINE="60s")
    worker = job.line()
    assert fix_in(wait_until(job.messages), r"Fix: end pid (\d+) first") == worker
    assert lab.inspect()["findings"][-1]["cause"] == "own-workers"
    os.kill(int(worker), signal.SIGTERM)
    job.tell()
    assert job.end() == 0
