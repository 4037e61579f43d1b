"""Rules on the source's shape that import-linter cannot state."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for package in ("greenpool", "watchdog/greenpool_watchdog")
    for path in (ROOT / package).rglob("*.py")
}
CLASSES = [node for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
PARTS = {"pipeline", "transaction", "prepared", "slot", "retry", "routes", "decisions", "timer", "cache", "batch"}


def last_name(node):
    node = node.value if isinstance(node, ast.Subscript) else node
    return getattr(node, "id", None) or getattr(node, "attr", None)


def test_no_two_public_classes_have_one_name():
    counts = Counter(node.name for node in CLASSES if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_class_is_more_than_three_of_our_own_deep():
    by_name = {node.name: node for node in CLASSES}

    def depth(node):
        bases = [by_name[name] for name in map(last_name, node.bases) if name in by_name and name != node.name]
        return 1 + max(map(depth, bases), default=0)

    assert [node.name for node in CLASSES if depth(node) > 3] == []


def test_only_a_parts_own_methods_assign_its_fields():
    """The fields are read-only to Python, so such an assignment would fail only when it was run."""
    found = [
        f"{path}:{node.lineno}"
        for path, tree in MODULES.items()
        if path.parts[1] in ("relay", "routing", "session", "runtime")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and last_name(node.value) in PARTS
    ]
    assert found == []
