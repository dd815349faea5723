"""Ordinary programs on the real frameworks. "# guilty" marks the lines to name, and
"# keeper:" gives the variable and how it keeps. All labels are model-labelled."""

import json
import re

import pytest
from lab import FRAMEWORKS_PYTHON, GIB, PROGRAMS, TORCH_PYTHON, Lab

OFFLINE = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "GLOO_SOCKET_IFNAME": "lo"}
# One run cannot tell these from leaks, and says so.
DOUBTS = {
    "from_reports/healthy_teacher_cache": {"slowing"},
    "healthy_ema_last_checkpoints": {"one-phase"},
    "healthy_generate_longer_answers": {"freed-before"},
    "healthy_jax_train_evaluate": {"one-phase"},
    "healthy_tf_fit_predict": {"one-phase"},
    "healthy_trainer_metrics": {"one-phase"},
}
# It frees nothing and runs no model, so it has no rate.
IN_ONE_STEP = {"leak_search_keeps_models"}
# Its grading is a phase of its own, and so the leak before that is only a warning.
ONLY_WARNS = {"leak_next_token_scores"}
# No variable keeps the first one's tensors, which are in a cycle, and the second keeps none.
NO_KEEPER = {"leak_saved_tensor_meter", "leak_stream_for_each_upload"}


def needs_frameworks(path):
    return any(name in path.name for name in ("_tf_", "_jax_", "_cupy_"))


def name_of(path):
    return str(path.relative_to(PROGRAMS / "tensors").with_suffix(""))


def cases(pattern):
    return [
        pytest.param(
            path,
            id=name_of(path),
            marks=pytest.mark.frameworks if needs_frameworks(path) else pytest.mark.torch,
        )
        for path in sorted((PROGRAMS / "tensors").rglob(pattern))
    ]


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path, [8 * GIB, 8 * GIB])
    yield made
    made.close()


def check(lab, path, **settings):
    python = FRAMEWORKS_PYTHON if needs_frameworks(path) else TORCH_PYTHON
    words = ["check", "--json", "--", python, path]
    settings.update(OFFLINE, frameworks=True, CUDASIM_PAUSE_AT_EXIT=1)
    result = lab.cudaclean(*words, timeout=240, **settings)
    assert "cudaclean:" not in result.stderr
    return result.returncode, json.loads(result.stdout)


def assert_named(path, status, report):
    lines = path.read_text().splitlines()
    guilty = {number for number, line in enumerate(lines, 1) if line.endswith("# guilty")}
    named = {
        (one["kind"], line["file"], line["line"])
        for one in report["findings"]
        for line in one.get("lines", [one])
    }
    assert (status, report["command_status"]) == (1, 0)
    assert named <= {("growth", str(path), line) for line in guilty}
    first = report["findings"][0]
    assert first["source"] == lines[first["line"] - 1].strip()
    assert min(first["bytes"], first["count"]) > 0
    assert (first["bytes_per_step"] > 0) == (path.stem not in IN_ONE_STEP)


@pytest.mark.parametrize("path", cases("leak_*.py"))
def test_a_leak_is_named_by_its_line_and_its_keeper(lab, path):
    status, report = check(lab, path)
    if path.stem not in ONLY_WARNS:
        assert_named(path, status, report)
    keeper = report["warnings" if path.stem in ONLY_WARNS else "findings"][0]["keeper"]
    if path.stem in NO_KEEPER or "_tf_" in path.name or "_jax_" in path.name:
        assert keeper is None
        return
    name, how = re.search(r"^# keeper: (\w+) (\w+)$", path.read_text(), re.M).groups()
    assert (name in re.findall(r"\w+", keeper["variable"]), keeper["kept_as"]) == (True, how), (
        keeper
    )


@pytest.mark.parametrize("path", cases("healthy_*.py"))
def test_a_healthy_program_passes(lab, path):
    status, report = check(lab, path)
    assert (status, report["findings"], report["unseen_pools"]) == (0, [], [])
    assert {one["doubt"] for one in report["warnings"]} <= DOUBTS.get(name_of(path), set())
    assert any(process["peak_tensor_bytes"] for process in report["processes"])


@pytest.mark.torch
@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_allocator_does_not_change_the_verdict(lab, setting):
    path = PROGRAMS / "tensors/leak_running_statistics.py"
    assert_named(path, *check(lab, path, PYTORCH_CUDA_ALLOC_CONF=setting))


@pytest.mark.frameworks
def test_check_says_which_allocator_it_gave_jax_and_leaves_the_users_own(lab):
    path = PROGRAMS / "tensors/leak_jax_metrics.py"
    (note,) = check(lab, path)[1]["notes"]
    assert "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async, which check set" in note
    words = ["check", "--", FRAMEWORKS_PYTHON, path]
    result = lab.cudaclean(*words, frameworks=True, XLA_PYTHON_CLIENT_ALLOCATOR="bfc")
    assert (result.returncode, "JAX's pool were not seen" in result.stderr) == (2, True)
