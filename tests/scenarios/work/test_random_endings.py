"""Random trees are ended in random ways, with and without cudaclean, and leave the same files.

WORK_TREES is how many, and WORK_SEED picks others.
"""

import contextlib
import json
import os
import random
import signal
import sys
import time

import pytest
from lab import CUDACLEAN, GIB, PROGRAMS, Lab, alive, wait_until
from programs.orphans import KERNELS, on_kernel
from programs.work.store import Store
from programs.work.trees import Tree

TOGETHER = 10
BATCHES = int(os.environ.get("WORK_TREES", 4 * TOGETHER)) // TOGETHER
SEED = int(os.environ.get("WORK_SEED", 0))
TOOLS = ["preload", "run", "preload", "reap"]
GRACE = "5s"  # several times a handler's pause


class Forest:
    """The trees, alive in a lab of their own."""

    def __init__(self, lab, trees, tool, kernel, store):
        self.lab, self.trees, self.jobs, self.pids = lab, trees, {}, {}
        (lab.folder / "conda").symlink_to(PROGRAMS / "work/node.py")
        for tree in trees:
            self.folder_of(tree).mkdir()
            (plan := self.folder_of(tree) / "plan").write_text(json.dumps(tree.plan()))
            script = lab.folder / "conda" if tree.nodes[0].wraps else PROGRAMS / "work/node.py"
            before = on_kernel(kernel) + [CUDACLEAN, "run", "--"] * (tool == "run")
            self.jobs[tree] = job = lab.start(
                [*before, sys.executable, script, "run", plan, 0],
                shim=tool == "preload",
                STORE_PORT=store.port,
                CUDACLEAN_GRACE=GRACE,
                CUDACLEAN_FORK="keep" if tree.keeps_files else None,
            )
            for _ in tree.nodes:
                number, pid = map(int, job.line().split())
                self.pids[tree.nodes[number]] = pid

    def folder_of(self, tree):
        return self.lab.folder / f"tree-{self.trees.index(tree)}"

    def end(self):
        (self.lab.folder / "begin").touch()
        for tree, job in self.jobs.items():
            assert [job.line() for _ in tree.nodes] == ["begun"] * len(tree.nodes)
        (self.lab.folder / "end").touch()
        for tree, job in self.jobs.items():
            if tree.to_group:
                os.killpg(job.pid, signal.Signals[tree.signal])
            elif tree.signal is not None:
                # `run` cannot pass KILL on, and would end its command more gently.
                by_top = tree.victim.parent is None and tree.signal != "SIGKILL"
                os.kill(job.pid if by_top else self.pids[tree.victim], signal.Signals[tree.signal])
        wait_until(lambda: not self.living(node for node in self.pids if node.fate() != "lives"))
        (self.lab.folder / "ended").touch()

    def living(self, nodes):
        return [node for node in nodes if alive(self.pids[node])]

    def is_quiet(self):
        return all(
            (self.folder_of(node.tree) / f"done-{node.tree.nodes.index(node)}.mark").exists()
            for node in self.living(self.pids)
        )

    def files(self, tree):
        paths = self.folder_of(tree).iterdir()
        return {path.name: path.read_text() for path in paths if not path.suffix}


def holds(node, tool):
    return node.cuda or (node.has_parents_files() and (node.tree.keeps_files or tool == "reap"))


def must_end(node, tool):
    if tool == "reap" or not holds(node, tool):
        return False
    by_the_shim = node.is_surely_abandoned() and (node.cuda or node.parent.fate() == "killed")
    return by_the_shim or (tool == "run" and node.tree.nodes[0].fate() != "lives")


def may_end(node, tool):
    if tool == "reap":  # nothing tells it how a launcher ended
        return holds(node, tool) and node.may_be_abandoned(("killed", "failed", "left"))
    return must_end(node, tool) or (holds(node, tool) and node.may_be_abandoned())


def settles(condition):
    """A failure is left to the assertions, which say more."""
    with contextlib.suppress(AssertionError):
        wait_until(condition)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_files_are_the_same_and_no_abandoned_context_stays(tmp_path, batch):
    chance, tool = random.Random(f"{SEED} {batch}"), TOOLS[batch % len(TOOLS)]
    # Without the shim, nothing shows that a process is already handling a signal.
    trees = [Tree(chance, may_signal=tool != "reap") for _ in range(TOGETHER)]
    nodes = [node for tree in trees for node in tree.nodes]
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(Store())

        def grow(tool):
            (tmp_path / tool).mkdir()
            lab = stack.enter_context(contextlib.closing(Lab(tmp_path / tool, [128 * GIB])))
            return Forest(lab, trees, tool, KERNELS[batch % len(KERNELS)], store)

        plain, ours = grow("none"), grow(tool)
        plain.end()
        ours.end()
        if tool == "reap":
            assert ours.lab.cudaclean("reap", "--yes", "--grace", GRACE).returncode == 0
        doomed = [node for node in nodes if must_end(node, tool)]
        settles(lambda: plain.is_quiet() and ours.is_quiet() and not ours.living(doomed))
        time.sleep(1)  # for a signal that should not come
        settles(lambda: all(ours.files(tree) == plain.files(tree) for tree in trees))

        assert plain.living(nodes) == [node for node in nodes if node.fate() == "lives"]
        charged = ours.lab.sim.used_by_pid()
        for tree in trees:
            assert ours.files(tree) == plain.files(tree), str(tree)
            for number, node in enumerate(tree.nodes):
                lives, where = alive(ours.pids[node]), f"node {number}: {tree}"
                assert not (lives and must_end(node, tool)), where
                assert lives or node.fate() != "lives" or may_end(node, tool), where
                heirs = [other for other in ours.living(tree.nodes) if other.has_parents_files()]
                if not lives and not any(holds(heir, tool) for heir in heirs):
                    assert ours.pids[node] not in charged, where
