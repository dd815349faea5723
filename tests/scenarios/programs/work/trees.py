"""Random process trees and endings, and a model of what must come of them."""

from __future__ import annotations

from dataclasses import dataclass, field

FORKS = ["fork", "mp-fork"]
RANKS_AND_POOLS = ["torchrun-rank", "local-rank", "forked-rank", "mp-spawn"]
OTHERS = ["popen", "session", "nohup"]
MOST_NODES = 5


@dataclass(eq=False)
class Node:
    tree: Tree
    parent: Node | None = None
    kind: str = "popen"
    wraps: bool = False
    cut: str = ""
    handler: str = ""  # its own, which "exits" or "stays" after its save
    cuda: str = ""  # "first" or "last": before it starts its children, or after
    save: str = ""  # in progress at the end: to a "file" or a "socket"
    status: int | None = None  # with which it leaves at the end
    pid: int = 0
    children: list[Node] = field(default_factory=list)

    def forked_from(self):
        return self.parent if self.kind in FORKS else None

    def has_parents_files(self):
        parent = self.forked_from()
        return parent is not None and (parent.cuda == "first" or parent.has_parents_files())

    def reaction(self):
        return self.handler or (self.forked_from().reaction() if self.forked_from() else "")

    def is_in_top_group(self):
        has_left = self.cut == "setsid" or self.kind in ("torchrun-rank", "session")
        return self.parent is None or (not has_left and self.parent.is_in_top_group())

    def fate(self):
        """With no cudaclean: "killed", "failed", "left" or "lives"."""
        tree = self.tree
        if self.status is not None:
            return "failed" if self.status else "left"
        if tree.signal is None or not (
            self.is_in_top_group() if tree.to_group else self is tree.victim
        ):
            return "lives"
        if tree.signal == "SIGKILL" or not self.reaction():
            return "killed"
        return "left" if self.reaction() == "exits" else "lives"

    def is_worker(self):
        runs_it = self.parent is not None and self.parent.is_wrapper() and self.kind == "popen"
        return (self.kind in FORKS + RANKS_AND_POOLS or runs_it) and not self.cut

    def is_wrapper(self):
        """A fork of a wrapper is one too."""
        return self.wraps or (self.forked_from() is not None and self.parent.is_wrapper())

    def is_surely_abandoned(self):
        if not self.is_worker():
            return False
        if self.parent.fate() == "lives":
            return self.parent.is_surely_abandoned()
        counts = ["killed"] + ["failed"] * (self.kind in RANKS_AND_POOLS)
        return self.parent.fate() in counts

    def may_be_abandoned(self, endings=("killed", "failed")):
        """A starter that was abandoned itself may be cut short before it can leave."""
        return self.is_worker() and (
            self.parent.fate() in endings or self.parent.may_be_abandoned(endings)
        )


class Tree:
    def __init__(self, chance, may_signal=True):
        """Without `may_signal`, no handler runs unless cudaclean makes it."""
        self.nodes = [Node(self, wraps=chance.random() < 0.2)]
        for _ in range(chance.randint(1, MOST_NODES - 1)):
            self.add_node(chance, chance.choice(self.nodes[-2:]))
        for node in self.nodes:
            node.handler = chance.choice(["", "", "exits", "exits", "stays"])
            node.save = chance.choice(["", "", "", "", "file", "socket"])
            if not node.has_parents_files():
                node.cuda = chance.choice(["first", "last", "last", *[""] * len(node.children)])
        self.keeps_files = chance.random() < 0.25
        self.victim = chance.choice([node for node in self.nodes if node.children][:2])
        self.signal = chance.choice(["SIGKILL"] * 2 + ["SIGTERM", "SIGINT"] * may_signal + [None])
        self.to_group = self.signal is not None and chance.random() < 0.4
        if self.signal is None:
            self.victim.status = chance.choice([0, 1])

    def add_node(self, chance, parent):
        kinds = FORKS * 3 + RANKS_AND_POOLS * 2 + OTHERS + ["popen"] * 12 * parent.wraps
        node = Node(self, parent, chance.choice(kinds))
        node.wraps = node.kind not in [*FORKS, "mp-spawn"] and chance.random() < 0.15
        cuts = ["ignore-hup"] + ["setsid"] * (node.kind not in ("torchrun-rank", "session"))
        node.cut = chance.choice(cuts + [""] * 12)
        parent.children.append(node)
        self.nodes.append(node)

    def plan(self):
        names = ("kind", "wraps", "cut", "handler", "cuda", "save", "status")
        return [
            {name: getattr(node, name) for name in names}
            | {"children": [self.nodes.index(child) for child in node.children]}
            for node in self.nodes
        ]

    def __str__(self):
        target = "the group" if self.to_group else f"node {self.nodes.index(self.victim)}"
        return f"{self.signal} to {target}, keeping files: {self.keeps_files}, in {self.plan()}"
