"""Rules of the source that neither ruff nor import-linter can state, checked on its syntax tree."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VAGUE_NAMES = {"one", "own"}
POLICY_KINDS = {"limbs", "pattern", "graph", "mlp", "nervenet", "transformer"}
KIND_MODULE = re.compile(r"gnnpolicy\.policies\.(limbs|pattern)(\.|$)")
KIND_CLASS = re.compile(r"\b(Joint|Leg|Limb|Pattern)s?(Kind|Actor)\b")
# The words may lie on two lines of a comment, or be part of a name.
OLDER_RELEASE = re.compile(
    r"(first|older|earlier|previous|last)[\s#_-]+release|legacy", re.IGNORECASE
)
BATCH_MODULE = re.compile(r"mujoco\.batch(\.|$)")


def nodes(source):
    return ast.walk(ast.parse(source))


def packed_assignments(source, package):
    """Yield the line of each `a, b = x, y` that does more than exchange its targets."""
    for node in nodes(source):
        if not isinstance(node, ast.Assign) or not isinstance(node.value, ast.Tuple):
            continue
        values = sorted(map(ast.unparse, node.value.elts))
        for target in node.targets:
            if isinstance(target, ast.Tuple) and sorted(map(ast.unparse, target.elts)) != values:
                yield node.lineno


def bound_name(node):
    """Return the variable or argument to which a node gives a value, if there is one."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.alias(asname=name):
            return name
        case ast.ExceptHandler(name=name) | ast.MatchAs(name=name) | ast.MatchStar(name=name):
            return name
    return None


def vague_names(source, package):
    """Yield the line of each variable or argument that is named `one` or `own`."""
    for node in nodes(source):
        if bound_name(node) in VAGUE_NAMES:
            yield node.lineno


def compares_a_kind(expressions):
    """Whether the expressions hold both something called `kind` and the name of a policy's kind."""
    parts = [part for expression in expressions for part in ast.walk(expression)]
    texts = {part.value for part in parts if isinstance(part, ast.Constant)}
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    attributes = {part.attr for part in parts if isinstance(part, ast.Attribute)}
    has_kind = any(str(word).lower().endswith("kind") for word in texts | names | attributes)
    return has_kind and bool(texts & POLICY_KINDS)


def imported_names(node, package):
    """Return the absolute dotted names that a node imports."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


def knowledge_of_policy_kinds(source, package):
    """Yield each line that tests for a kind of network, or imports from a limb policy."""
    for node in nodes(source):
        if isinstance(node, ast.Compare):
            is_breach = compares_a_kind([node])
        elif isinstance(node, ast.Match):
            is_breach = compares_a_kind([node.subject, *(case.pattern for case in node.cases)])
        elif isinstance(node, ast.Call):
            is_type_test = ast.unparse(node.func) in ("isinstance", "issubclass")
            is_breach = is_type_test and bool(KIND_CLASS.search(ast.unparse(node.args[-1])))
        else:
            is_breach = any(map(KIND_MODULE.match, imported_names(node, package)))
        if is_breach:
            yield node.lineno


def uses_of_mujoco_batch(source, package):
    """Yield each line that imports `mujoco.batch`, or reaches it through `mujoco`."""
    for node in nodes(source):
        is_attribute = isinstance(node, ast.Attribute) and node.attr == "batch"
        names = [ast.unparse(node)] if is_attribute else imported_names(node, package)
        if any(map(BATCH_MODULE.match, names)):
            yield node.lineno


def mentions_of_older_releases(source, package):
    """Yield each line that speaks of one. The text is searched, as the tree has no comments."""
    for match in OLDER_RELEASE.finditer(source):
        yield source.count("\n", 0, match.start()) + 1


@pytest.mark.parametrize(
    ("rule", "exempt_folders"),
    [
        (packed_assignments, ()),
        (vague_names, ()),
        (knowledge_of_policy_kinds, ("policies", "runs")),
        (uses_of_mujoco_batch, ("sim",)),
        (mentions_of_older_releases, ("runs",)),
    ],
)
def test_the_source_keeps_the_rule(rule, exempt_folders):
    files = sorted(file.relative_to(ROOT) for file in (ROOT / "gnnpolicy").rglob("*.py"))
    assert files
    breaches = []
    for file in files:
        if file.parts[1] not in exempt_folders:
            source = (ROOT / file).read_text(encoding="utf-8")
            lines = sorted(set(rule(source, ".".join(file.parent.parts))))
            breaches += [f"{file.as_posix()}:{line}" for line in lines]
    assert not breaches, "\n".join(breaches)


@pytest.mark.parametrize(
    ("rule", "source", "is_breach"),
    [
        (packed_assignments, "a, b = 1, 2", True),
        (packed_assignments, "self.a, b = b, 0", True),
        (packed_assignments, "a[0], b = b, a[0]", False),
        (packed_assignments, "a, b = divmod(7, 2)", False),
        (packed_assignments, "pair = 1, 2", False),
        (vague_names, "[one for one in rows]", True),
        (vague_names, "lambda *, own: 0", True),
        (vague_names, "try: pass\nexcept Error as one: pass", True),
        (vague_names, "own_weights = 'one'", False),
        (knowledge_of_policy_kinds, "config.network.kind == 'limbs'", True),
        (knowledge_of_policy_kinds, "given['network.kind'] in ('joints', 'pattern')", True),
        (knowledge_of_policy_kinds, "match kind:\n case 'limbs': pass", True),
        (knowledge_of_policy_kinds, "from gnnpolicy.policies import pattern", True),
        (knowledge_of_policy_kinds, "from ..policies.limbs.actions import Actions", True),
        (knowledge_of_policy_kinds, "import gnnpolicy.policies.pattern.network", True),
        (knowledge_of_policy_kinds, "from gnnpolicy.policies import networks", False),
        (knowledge_of_policy_kinds, "kind == 'hinge' or name == 'limbs'", False),
        (knowledge_of_policy_kinds, "isinstance(kind, JointKind | LegKind)", True),
        (knowledge_of_policy_kinds, "isinstance(kind, PolicyKind)", False),
        (uses_of_mujoco_batch, "from mujoco.batch import Batch", True),
        (uses_of_mujoco_batch, "from mujoco import batch", True),
        (uses_of_mujoco_batch, "import mujoco.batch", True),
        (uses_of_mujoco_batch, "mujoco.batch.Batch(model, 2)", True),
        (uses_of_mujoco_batch, "from gnnpolicy.sim.batch import RobotBatch", False),
        (mentions_of_older_releases, "# as in the first\n# release", True),
        (mentions_of_older_releases, "# as an earlier release did", True),
        (mentions_of_older_releases, "is_legacy = True", True),
        (mentions_of_older_releases, "# first, release the lock", False),
    ],
)
def test_a_rule_finds_what_it_forbids_and_nothing_else(rule, source, is_breach):
    assert bool(list(rule(source, "gnnpolicy.viz"))) == is_breach
