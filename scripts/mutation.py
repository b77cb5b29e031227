"""Mutation testing of `aggregation` and `partitions`: the fraction of mutants that the unit tests kill.

    python scripts/mutation.py [SAMPLE [SEED]]

It works on a copy of the tree, with numba off so that nothing is compiled. Each mutant runs in a forked process that
already holds the libraries. Types, decorators, the `strict` of `zip` and the wording of messages are not mutated.
"""

import ast
import copy
import importlib.util
import os
import random
import resource
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("aggregation", "aggregation/kernels", "partitions")
EXCLUDED_MODULES = {"aggregation/analyses.py", "aggregation/scrambling.py", "partitions/masks.py"}
"""Tested through whole studies, which are too slow without numba."""
MIN_KILL_RATE = 0.9
MAX_BYTES = 2 << 30
LIBRARIES = ("lifelines", "numba", "pandas", "pyarrow.parquet", "pydantic", "sklearn.metrics", "statsmodels.api")
TESTED_BY = {
    "kernels": ("pairs", "metrics", "strata"),
    "influence": ("strata", "repeat_covariance"),
    **dict.fromkeys(("evidence", "leaderboard", "meta_analysis", "overlap"), ("across_cohorts", "random_effects")),
    **dict.fromkeys(("learning_curve", "subsampling"), ("pipeline/learning_curve",)),
    "sharing": ("pipeline/screens",),
}
"""The test files of each module that has other tests than `test_MODULE.py`."""

OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}
CALLS = {"min": "max", "max": "min", "any": "all", "all": "any", "sum": "mean", "mean": "sum", "zeros": "ones"}
EXEMPT_FIELDS = ("annotation", "returns", "decorator_list")


def replace_fields(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def iter_replacements(node):
    """Yield the mutations of `node`."""
    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in OPERATORS:
            yield replace_fields(node, op=OPERATORS[type(op)]())
        case ast.Compare(ops=[op, *other_ops]):
            yield replace_fields(node, ops=[OPERATORS[type(op)](), *other_ops])
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(value=str(value)) if " " not in value:
            yield ast.Constant(value + "X")
        case ast.Call(func=ast.Attribute(attr=name)) if name in CALLS:
            yield replace_fields(node, func=replace_fields(node.func, attr=CALLS[name]))
        case ast.Call(func=ast.Name(id=name)) if name in ("min", "max", "any", "all"):
            yield replace_fields(node, func=ast.Name(CALLS[name]))
        case ast.If() | ast.IfExp():
            yield from (replace_fields(node, test=ast.Constant(value)) for value in (True, False))
        case ast.Continue() | ast.Raise() | ast.Expr(value=ast.Call() | ast.Yield()):
            yield ast.Pass()


def is_exempt(node):
    match node:
        case ast.JoinedStr() | ast.keyword(arg="strict") | ast.Subscript(value=ast.Name(id="Literal")):
            return True
    return False


def iter_mutants(node):
    """Yield `(tree, original node, replacement)` for each copy of `node` with one mutation."""
    for edit in iter_replacements(node):
        yield edit, node, edit
    for field, value in ast.iter_fields(node):
        if field in EXEMPT_FIELDS or is_exempt(node):
            continue
        for index, child in enumerate(value if isinstance(value, list) else [value]):
            for tree, *edit in iter_mutants(child) if isinstance(child, ast.AST) else ():
                replaced = [*value[:index], tree, *value[index + 1 :]] if isinstance(value, list) else tree
                yield replace_fields(node, **{field: replaced}), *edit


def list_test_files(module):
    """Return the tests of `module`, followed by those of the recorded statistics for `aggregation`."""
    stem = module.parent.name if module.stem == "__init__" else module.stem
    names = [*TESTED_BY.get(stem, (stem,)), *["released"] * (module.parts[1] == "aggregation")]
    parts = (name.rpartition("/") for name in names)
    return [f"tests/{directory or module.parts[1]}/test_{name}.py" for directory, _, name in parts]


def run_tests(tests, seconds):
    """Return whether `tests` pass within `seconds` of CPU time, and the CPU time used."""
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        options = ["-x", "--assert=plain", "--tb=no", "-p", "no:cacheprovider"]
        os._exit(importlib.import_module("pytest").main([*options, *tests]))
    _, status, usage = os.wait4(child, 0)
    return status == 0, usage.ru_utime + usage.ru_stime


def prepare_copy(directory):
    for name in ("omicfreeze", "tests"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", directory)
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    os.environ.update(NUMBA_DISABLE_JIT="1", OPENBLAS_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    for name in (*LIBRARIES, "pytest"):
        importlib.import_module(name)
    hypothesis = importlib.import_module("hypothesis")
    hypothesis.settings.register_profile("no shrinking", phases=[hypothesis.Phase.generate])
    hypothesis.settings.load_profile("no shrinking")


def iter_survivors(module, sample):
    tests, source = list_test_files(module), module.read_text()
    clean, seconds = run_tests(tests, 120)
    if not clean:
        sys.exit(f"{' '.join(tests)} fail without any mutant.")
    # Python would take a stale .pyc for a mutant of the same size that was written within the same second.
    bytecode = Path(importlib.util.cache_from_source(module))
    for tree, before, after in sample:
        bytecode.unlink(missing_ok=True)
        module.write_text(ast.unparse(ast.fix_missing_locations(tree)))
        if run_tests(tests, int(2 * seconds) + 2)[0]:
            yield f"{module}:{before.lineno}: " + " -> ".join(
                ast.unparse(node).splitlines()[0] for node in (before, after)
            )
    bytecode.unlink(missing_ok=True)
    module.write_text(source)


def main(size=200, seed=0):
    with tempfile.TemporaryDirectory() as directory:
        prepare_copy(Path(directory))
        paths = {path for package in PACKAGES for path in Path("omicfreeze", package).glob("*.py")}
        modules = sorted(paths - {Path("omicfreeze", name) for name in EXCLUDED_MODULES})
        mutants = [(module, mutant) for module in modules for mutant in iter_mutants(ast.parse(module.read_text()))]
        sample = random.Random(seed).sample(mutants, min(size, len(mutants)))
        counts, survived = Counter(module.parts[1] for module, _ in sample), Counter()
        for module in sorted({module for module, _ in sample}):
            for line in iter_survivors(module, [mutant for path, mutant in sample if path == module]):
                survived[module.parts[1]] += 1
                print("survived", line, flush=True)
        os.chdir(ROOT)
    for package in sorted(counts):
        print(f"{package}: killed {counts[package] - survived[package]} of {counts[package]}")
    killed, usage = 1 - survived.total() / len(sample), resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"killed {killed:.1%} of {len(sample)} mutants, drawn from {len(mutants)}, in {sum(usage[:2]):.0f} CPU-seconds"
    )
    return int(killed < MIN_KILL_RATE)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
