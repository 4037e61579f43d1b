import ast
from pathlib import Path

import greenpool


def test_no_compiled_class_depends_on_its_annotations():
    """Debian's Cython 0.29 drops them, so a dataclass or a NamedTuple would compile there and then fail to import."""
    sources = [
        path for pxd in Path(greenpool.__file__).parent.rglob("*.pxd") if (path := pxd.with_suffix(".py")).exists()
    ]
    heads = {
        f"{path.name}: {ast.unparse(head)}"
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
        for head in (*node.decorator_list, *node.bases)
    }
    assert heads
    assert [head for head in heads if any(word in head for word in ("dataclass", "NamedTuple", "TypedDict"))] == []
