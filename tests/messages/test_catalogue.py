"""The catalogue against the source. When one of these fails, run scripts/translations."""

import ast
import io
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from babel.messages.mofile import read_mo

from compat_matrix.loader import Matrix
from compat_matrix.rows import TABLES, TEXT_COLUMNS
from preflight.messages.masking import Masker

ROOT = Path(__file__).parents[2]
script = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/translations")))


@pytest.fixture(scope="module")
def catalogue():
    return script.stored()


@pytest.fixture(scope="module")
def pairs(catalogue):
    return [(script.forms(each.id)[-1], script.forms(each.string)[0]) for each in catalogue if each.id]


def test_every_message_is_translated_with_its_own_placeholders(catalogue):
    assert script.faults(catalogue) == []


def test_a_missing_stale_or_misspelt_translation_is_found():
    catalogue = script.stored()
    catalogue["The gate is open."].string = ""
    catalogue["The gate is closed."].flags.add("fuzzy")
    catalogue["{path} does not exist."].string = "{file} 不存在。"
    catalogue.add("Nothing says this.", "没有这句话。")
    del catalogue["Reboot the node."]
    assert {fault.partition(":")[0] for fault in script.faults(catalogue)} == {
        "not translated",
        "marked as fuzzy",
        "the placeholders differ",
        "no longer in the source",
        "not in the catalogue",
    }


def test_the_compiled_catalogue_is_up_to_date(catalogue):
    def entries(data):  # Without the header, which names the version of Babel.
        return {script.forms(each.id): script.forms(each.string) for each in read_mo(io.BytesIO(data)) if each.id}

    assert entries(script.MO.read_bytes()) == entries(script.compiled(catalogue))


def test_flags_commands_and_variables_stay_as_they_are(pairs):
    kept = r"`[^`]+`|(?<![\w-])--[a-z][\w-]*|\b[A-Z]+(?:_[A-Z\d]+)+\b|\b[a-z]+(?:_[a-z\d]+)+\b"
    lost = [(word, chinese) for english, chinese in pairs for word in re.findall(kept, english) if word not in chinese]
    assert lost == []


def test_it_can_be_shown_in_gbk(pairs):
    assert [chinese for _, chinese in pairs if chinese.encode("gbk", "ignore").decode("gbk") != chinese] == []


def test_no_translation_is_taken_for_a_secret(pairs):
    """What follows a word such as "token:" is masked up to the next space, which in Chinese may be far."""
    mask = Masker()
    filled = ([re.sub(r"\{.*?\}", "x", text) for text in pair] for pair in pairs)
    assert [chinese for english, chinese in filled if mask(chinese) != chinese and mask(english) == english] == []


TRANSLATING = ("tr", "trn", "translated", "sentences", "listed", "size")
#: Their first arguments are shown to the user.
SHOWING = ("ok", "warn", "fail", "skip", "problem", "UsageError", "sentences", "complain", "progress")
A_SENTENCE = r"[A-Z][a-z]* [^\n]* [a-z]+[.?]"
WORDS = r"\b[A-Za-z][a-z]+ [a-z]{2,}\b"
A_COMMAND = r"(?:export|unset|ulimit|source|apt-get|npu-smi) "
#: These read the sentences that snapshots of format 1 hold, or are not for our users.
NOT_MESSAGES = ("/snapshots/deep_and_cluster.py", "/children/", "/collect/processes.py")


def name_of(call):
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def literals(node):
    """The texts that this expression may consist of, without those that go through a further call."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
    elif isinstance(node, ast.IfExp):
        yield from (*literals(node.body), *literals(node.orelse))
    elif isinstance(node, (ast.BinOp, ast.BoolOp)):
        yield from (text for child in ast.iter_child_nodes(node) for text in literals(child))


def bypasses(source):
    tree = ast.parse(source)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    marked = {id(each) for call in calls if name_of(call) in ("tr", "trn", "tr_later") for each in call.args[:2]}
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr) and id(node) in marked:
            yield from literals(node)
        elif isinstance(node, (ast.Constant, ast.JoinedStr)) and id(node) not in marked | docstrings:
            yield from (text for text in literals(node) if re.fullmatch(A_SENTENCE, text))
    for call in calls:
        is_template = name_of(call) in ("tr", "trn")
        shown = call.args[:3] if name_of(call) in SHOWING else [each.value for each in call.keywords if is_template]
        texts = (text for argument in shown for text in literals(argument))
        yield from (text for text in texts if re.search(WORDS, text) and not re.match(A_COMMAND, text))
    yield from (ast.unparse(call) for call in at_import(tree) if name_of(call) in TRANSLATING)


def at_import(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield child
        if not isinstance(child, (ast.FunctionDef, ast.Lambda)):
            yield from at_import(child)


@pytest.mark.parametrize(
    "source",
    [
        'def f(): return warn(f"{path} is missing", tr("Mend it."))',
        'def f(): hint = "Restart the container."',
        'def f(): return tr(f"{path} is missing.")',
        'def f(): return tr("It is {state}.", state="not there" if gone else name)',
        'HINT = tr("Mend it.")',
    ],
)
def test_text_that_would_stay_english_is_found(source):
    assert list(bypasses(source))


def test_no_text_for_people_bypasses_the_catalogue():
    sources = (path for path in script.SOURCES if not any(part in str(path) for part in NOT_MESSAGES))
    assert [(path.name, text) for path in sources for text in bypasses(path.read_text("utf-8"))] == []


def test_no_column_of_the_matrix_holds_prose_that_is_not_translated():
    quoted = ("source", "says", "error")
    prose = {
        (name, column)
        for name, kind in TABLES.items()
        for row in Matrix().rows(kind)
        for column, value in row._asdict().items()
        if isinstance(value, str) and re.search(r"\b(?:the|an?|is|with|of) [a-z]+ ", value)
    }
    assert {(name, column) for name, column in prose if column not in (*TEXT_COLUMNS, *quoted)} == set()
