"""Imports run one way, in the order of docs/architecture.md."""

import ast

from helpers import ROOT

ORDER = ["runtime", "models", "data", "runs", "evaluation", "deploy", "reports", "checking"]
ORDER += ["training", "sorting", "masking"]


def test_no_package_imports_a_later_one():
    backwards, seen = [], 0
    for path in (ROOT / "cdw_keras").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if own in ORDER and isinstance(node, ast.ImportFrom):
                seen += 1
                imported = {".".join(f"{node.module}.{a.name}".split(".")[:2]) for a in node.names}
                if imported & {f"cdw_keras.{name}" for name in ORDER[ORDER.index(own) + 1 :]}:
                    backwards.append((path.name, node.module))
    assert seen > 100 and not backwards
