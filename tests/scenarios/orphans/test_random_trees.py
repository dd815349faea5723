"""Random trees, cuts and endings, against a model of the rule that knows nothing of /proc."""

import random
from dataclasses import dataclass, field

import pytest
from lab import alive, wait_until
from programs.orphans import KERNELS, Family, let_the_watchers_look, reap

RANKS_AND_POOLS = ["rank", "wrapped-rank", "local-rank", "mp-spawn", "mp-forkserver"]
WORKERS = [*RANKS_AND_POOLS, "fork", "mp-fork"]
OTHERS = ["popen", "shell", "session", "nohup"]
TREES, MOST_NODES = 16, 6


@dataclass(eq=False)
class Node:
    parent: "Node | None" = None
    kind: str = ""
    cut: str = ""
    holds: bool = False
    retitled: bool = False
    ending: str = ""
    pid: int = 0
    children: list = field(default_factory=list)

    def ignores_hangup(self):
        inherited = self.parent is not None and self.parent.ignores_hangup()
        return inherited or self.kind == "nohup" or self.cut == "ignore-hup"

    def top_worker(self):
        """The ended process's own child, if an unbroken chain of worker links leads up to it."""
        if self.kind not in WORKERS or self.cut:
            return None
        return self if self.parent.ending else self.parent.top_worker()

    def is_abandoned(self):
        top = self.top_worker()
        ending = top and top.parent.ending
        return ending == "die" or (ending == "fail" and top.kind in RANKS_AND_POOLS)

    def steps(self, nodes):
        # A fork cannot use the fork server, or the CUDA, of the process that it was forked from.
        children = sorted(self.children, key=lambda child: child.kind == "mp-forkserver")
        words = [self.cut, "title" * self.retitled]
        words += [f"{child.kind}[ {child.steps(nodes)} ]" for child in children]
        words += ["cuda" * self.holds, f"pid:{nodes.index(self)}"]
        return " ".join(filter(None, [*words, f"cue {self.ending}" if self.ending else "stay"]))


def random_tree(chance):
    nodes = [Node()]
    for _ in range(chance.randint(2, MOST_NODES - 1)):
        parent = chance.choice(nodes[-2:])
        node = Node(parent, chance.choice(WORKERS * 3 + OTHERS), retitled=chance.random() < 0.3)
        cuts = ["setsid"] * (node.kind not in ("rank", "session"))
        cuts += ["ignore-hup"] * (not node.ignores_hangup())
        node.cut = chance.choice(cuts + [""] * 10)
        parent.children.append(node)
        nodes.append(node)
    victim = chance.choice([node for node in nodes if node.children][:2])
    victim.ending = chance.choice(["die", "die", "fail", "leave"])
    for node in nodes:
        node.holds = not node.children or chance.random() < 0.3
    return nodes


def grow_and_end(lab, seed, **options):
    """Returns each holder that was not ended itself, with its tree's steps."""
    chance = random.Random(seed)
    trees = [random_tree(chance) for _ in range(TREES)]
    for nodes in trees:
        family = Family(lab, nodes[0].steps(nodes), **options)
        for _ in nodes:
            number, pid = map(int, family.job.line().split())
            nodes[number].pid = pid
    (lab.folder / "cue").touch()
    wait_until(lambda: not any(node.ending and alive(node.pid) for tree in trees for node in tree))
    return {
        node: f"{nodes.index(node)} of {nodes[0].steps(nodes)}"
        for nodes in trees
        for node in nodes
        if node.holds and not node.ending
    }


@pytest.mark.parametrize(("seed", "kernel"), list(enumerate(KERNELS * 2)))
def test_the_preload_ends_exactly_what_the_model_does(large_lab, seed, kernel):
    holders = grow_and_end(large_lab, seed, kernel=kernel)
    doomed = [node for node in holders if node.is_abandoned()]
    assert 0 < len(doomed) < len(holders)
    wait_until(lambda: not any(alive(node.pid) for node in doomed))
    let_the_watchers_look(large_lab)
    reap(large_lab, "--yes", kernel=kernel)
    assert [holders[node] for node in holders if node not in doomed and not alive(node.pid)] == []


@pytest.mark.parametrize("seed", range(6, 9))
def test_with_no_shim_reap_offers_every_orphan_and_condemns_only_workers(large_lab, seed):
    holders = grow_and_end(large_lab, seed, shim=False)
    verdicts = {holder["pid"]: holder["verdict"] for holder in large_lab.inspect()["holders"]}
    wrong = []
    for node, steps in holders.items():
        allowed = {"unsure"} if node.is_abandoned() else {"unsure", "in-use"}
        if node.top_worker():  # /proc does not tell how a launcher ended
            allowed.add("abandoned")
        if verdicts[node.pid] not in allowed:
            wrong.append((verdicts[node.pid], steps))
    assert wrong == []
