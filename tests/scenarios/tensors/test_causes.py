"""Why PyTorch ran out of memory, on a GPU of 1 GiB."""

import json
import re
import textwrap

import pytest
from lab import FRAMEWORKS_PYTHON, MIB, TORCH_PYTHON, line_of

pytestmark = pytest.mark.torch

MESSAGE = re.compile(r"cudaclean: out of memory.*\n(?:  .*\n)+")
PRELUDE = """
import torch
def take(size):
    return torch.empty(size << 20, dtype=torch.uint8, device="cuda")  # takes
"""
LEAK = """
    kept = []
    for size in (4000, 2000):
        try:
            take(size)
        except torch.OutOfMemoryError:
            pass
    weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
    while True:
        kept.append(weight * 2)  # named
        take(100)
"""
CASES = {
    "leak": (LEAK, ".item()"),
    "large-step": (
        """
        blocks = [torch.nn.Sequential(torch.nn.LayerNorm(1024), torch.nn.GELU()) for _ in range(40)]
        torch.nn.Sequential(*blocks).cuda()(torch.ones(8192, 1024, device="cuda"))  # named
        """,
        "smaller batch",
    ),
    "fragmentation": (
        """
        pairs = []
        for _ in range(9):
            take(100)
            pairs.append((take(90), take(10)))
        pairs = [small for _, small in pairs]
        torch.empty(300 << 20, dtype=torch.uint8, device="cuda")  # named
        """,
        "expandable_segments:True",
    ),
    "limit": (
        """
        torch.cuda.set_per_process_memory_fraction(0.25)
        first = take(200)
        torch.empty(100 << 20, dtype=torch.uint8, device="cuda")  # named
        """,
        "memory fraction",
    ),
}


def fail(lab, code, python=TORCH_PYTHON, prelude=PRELUDE, **settings):
    """Returns the shim's messages, and check's last finding."""
    _, path = lab.script(prelude + textwrap.dedent(code), "job.py")
    settings = {"frameworks": True, "CUDACLEAN_EXPLAIN_DEADLINE": "60s", **settings}
    result = lab.cudaclean("check", "--json", "--", python, path, **settings)
    finding = json.loads(result.stdout)["findings"][-1]
    assert (result.returncode, finding["kind"]) == (1, "out-of-memory"), result.stderr
    assert finding["line"] == line_of(path, "# named")
    return MESSAGE.findall(result.stderr), finding


@pytest.mark.parametrize("cause", CASES)
def test_the_message_the_inspector_and_the_report_give_the_cause_and_the_fix(lab, cause):
    code, fix = CASES[cause]
    messages, finding = fail(lab, code)
    assert (finding["cause"], fix in finding["message"], fix in messages[-1]) == (cause, True, True)
    assert f"job.py:{finding['line']}" in messages[-1]
    assert len(messages) == (2 if cause == "leak" else 1)  # the retry at one line is no news
    assert not re.search(r"\.so\b|::", messages[-1])
    assert lab.inspect()["findings"][-1]["cause"] == cause
    reported = json.loads(lab.cudaclean("report", "--json").stdout)["findings"]
    assert reported[-1]["message"] == finding["message"]
    shown = lab.cudaclean("inspect", "--pid", finding["pid"]).stdout
    assert not re.search(r"\.so\b|::", shown)


MODEL = """
import copy, torch
class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(2048, 2048, device="cuda"))
    def forward(self, x):
        return x @ self.weight
class Model(torch.nn.Sequential):
    def __init__(self, layers):
        blocks = torch.nn.Sequential(*[Layer() for _ in range(layers)])
        super().__init__(torch.nn.LayerNorm(2048, bias=False, device="cuda"), blocks)
"""


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("Model(100)", "model-state"),
        ("copy.deepcopy(Model(36))", "model-state"),
        ("Model(36)(torch.ones(8, 2048, device='cuda')).sum().backward()", "model-state"),
        ("[Model(4)(torch.ones(8, 2048, device='cuda')) for _ in range(100)]", "leak"),
    ],
    ids=["built", "copied", "backward", "many"],
)
def test_one_call_that_fills_the_gpu_layer_by_layer_is_no_leak(lab, code, cause):
    _, path = lab.script(MODEL + code)
    result = lab.cudaclean("check", "--json", "--", TORCH_PYTHON, path, frameworks=True)
    *growth, finding = json.loads(result.stdout)["findings"]
    assert (finding["cause"], bool(growth)) == (cause, cause == "leak")


@pytest.mark.parametrize(
    "settings",
    [
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"CUDACLEAN_LIMIT": "400MiB"},
    ],
    ids=["expandable", "async", "limit"],
)
def test_a_leak_is_the_cause_under_other_settings(lab, settings):
    messages, finding = fail(lab, LEAK, **settings)
    assert (finding["cause"], "memory: a leak" in messages[-1]) == ("leak", True)


def test_a_neighbour_is_named_even_after_it_has_gone(lab):
    other = lab.start(
        lab.script("import gpu; gpu.start(); gpu.alloc(800 << 20); gpu.say(); input()")
    )
    other.line()
    code = 'first = take(100); torch.empty(200 << 20, dtype=torch.uint8, device="cuda")  # named'
    (message,), finding = fail(lab, code)
    other.tell(), other.end()
    assert (finding["cause"], "memory: a neighbour" in message) == ("neighbour", True)
    later = lab.cudaclean("inspect", "--pid", finding["pid"]).stdout
    assert all(f"pid {other.pid} " in text for text in (message, finding["message"], later))


def test_a_job_that_recovers_passes_and_one_that_only_empties_its_cache_hears_nothing(lab):
    code = """
        take(600), None
        del_me = take(700)  # the driver refuses until the cache is emptied
        print("quiet", file=__import__("sys").stderr, flush=True)
        try:
            take(700)
        except torch.OutOfMemoryError:
            del del_me
    """
    _, path = lab.script(PRELUDE + textwrap.dedent(code))
    result = lab.cudaclean("check", "--", TORCH_PYTHON, path, frameworks=True)
    assert (result.returncode, result.stderr.startswith("quiet\ncudaclean: out of")) == (0, True)
    seen = lab.inspect("--all")
    assert (seen["findings"], seen["processes"][0]["out_of_memory"]["first"]["bytes"]) == (
        [],
        700 * MIB,
    )


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("prelude", "making"),
    [
        ("import tensorflow as tf\n", "tf.random.normal([4 << 20])"),
        ("import jax.numpy as np\n", "np.ones(4 << 20).block_until_ready()"),
    ],
    ids=["TensorFlow", "JAX"],
)
def test_the_other_frameworks_leak_is_the_cause(lab, prelude, making):
    code = f"kept = []\nwhile True:\n    kept.append({making})  # named\n"
    messages, finding = fail(lab, code, FRAMEWORKS_PYTHON, prelude)
    assert (finding["cause"], "memory: a leak" in messages[-1]) == ("leak", True)


@pytest.mark.frameworks
@pytest.mark.parametrize("allocator", [None, "cuda_malloc_async"])
def test_a_refusal_on_tensorflows_thread_is_charged_to_the_call(lab, allocator):
    code = """
        import tensorflow as tf
        small = tf.random.normal([1 << 10])
        @tf.function
        def step():  # what follows a Python call runs on a thread of TensorFlow's
            return tf.random.normal([tf.py_function(lambda: 1 << 29, [], tf.int32)])
        step()  # named
    """
    messages, finding = fail(lab, code, FRAMEWORKS_PYTHON, "", TF_GPU_ALLOCATOR=allocator)
    assert re.search(rf"Asked by .*/job\.py:{finding['line']}\b", messages[-1]), messages
