import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from fractions import Fraction
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from places import DATA
from setups import judge_of

import afcurl
from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem
from afcurl.grading.maths import child, compare, scales, units
from afcurl.tasks.maths import Maths
from afcurl.tasks.task import judge_for
from afcurl.tasks.text import Text

CASES_FILE = DATA / "grading_cases.jsonl"
CASES = [json.loads(line) for line in CASES_FILE.read_text(encoding="utf-8").splitlines()]
PAIRS = [
    [part.strip() for part in line.split("¦")]
    for line in CASES_FILE.with_name("answer_pairs.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
LABELS = ("safe", "not safe", "A")


def grade(text, gold, settings=None, choices=(), finished=True):
    return judge_of(load_config("paper", settings)).grade(
        Problem("Q?", gold, choices, "f.csv, line 2"), Completion(text, finished)
    )


@pytest.mark.parametrize("case", CASES, ids=[case["kind"] for case in CASES])
def test_model_labelled_completions(case):
    assert grade(case["completion"], case["answer"]).correct == case["expected"], case["why"]


@pytest.mark.parametrize(("verdict", "gold", "answer"), PAIRS)
def test_model_labelled_pairs(verdict, gold, answer):
    assert compare.equal(answer, gold) == {"=": True, "x": False}[verdict]


@given(st.integers(-(10**25), 10**25), st.integers(1, 10**6))
def test_a_fraction_equals_its_spellings_and_not_its_neighbour(top, bottom):
    value = Fraction(top, bottom)
    assert compare.equal(f"\\dfrac{{{top}}}{{{bottom}}}", str(value))
    assert not compare.equal(f"\\dfrac{{{top + 1}}}{{{bottom}}}", str(value))
    assert compare.equal(f"{top:,}", f"{top}.0")
    assert not compare.equal(f"{top + 1:,}", f"{top}.0")


def spelled(form, *parts):
    return st.tuples(*parts).map(lambda own: form.format(*own))


SMALL, CAPITALS = st.integers(1, 12), st.text("ABH", min_size=2, max_size=3)
NOT_MATHS = {
    "date": [
        st.dates(date(2019, 1, 1), date(2021, 12, 31)).map(lambda day, form=form: day.strftime(form))
        for form in ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%d %B %Y", "%b %d, %Y", "%Y-%m", "%d-%b-%Y")
    ],
    "code": [
        spelled("{}-{}", CAPITALS, SMALL),
        spelled("{}{}", SMALL, CAPITALS),
        spelled("{}{}{}", CAPITALS, SMALL, CAPITALS),
        spelled("55{}-12{}", SMALL, SMALL),
        spelled("v{}.{}.{}", SMALL, SMALL, SMALL),
    ],
    "range": [spelled(form, SMALL, SMALL) for form in ("{}-{}", "{} – {} kg", "{} to {}", "{}.5-{}.5", "{}%-{}%")],
    "ratio": [spelled("{}:{}", SMALL, SMALL), spelled("{} : {} : {}", SMALL, SMALL, SMALL)],
}


@pytest.mark.parametrize("kind", NOT_MATHS)
@given(data=st.data())
def test_two_different_dates_codes_ranges_or_ratios_never_match(kind, data):
    spellings = data.draw(st.lists(data.draw(st.sampled_from(NOT_MATHS[kind])), min_size=2, max_size=8, unique=True))
    for task, (gold, answer) in product((Maths(), Text()), product(spellings, repeat=2)):
        problem = Problem("Q?", gold)
        assert task.grader().judge(f"\\text{{{answer}}}", problem, "").correct == (answer == gold)


def test_what_is_nested_too_deeply_is_wrong_without_being_read(monkeypatch):
    monkeypatch.delattr(compare, "normalise")
    for opening, closing in ("{}", "()", ("\\text{", "}")):
        result = grade("\\boxed{" + opening * 1500 + "5" + closing * 1500 + "}", "5")
        assert not result.correct and not result.valid


PIECES = [
    *"{}()[],.=<^_/%$&!|-1 0x°√½",
    "\\boxed",
    "\\boxed{",
    "\\frac",
    "\\text{",
    "\\pm",
    "\\{",
    "\\}",
    "or",
    "\\\\",
    "e9",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_no_completion_or_gold_raises(text, gold):
    result = grade(f"\\boxed{{{text}}}", gold)
    assert result.boxed or not (result.correct or result.valid)


def test_nothing_is_executed(tmp_path):
    program = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    for text in (program, f"\\text{{{program}}}", f"\\frac{{d}}{{d\\text{{{program}}}}} x", f"np.sqrt({program})"):
        assert not grade(f"\\boxed{{{text}}}", "x+1").correct
        assert not grade("\\boxed{x+1}", text).correct
    assert not (tmp_path / "ran").exists()


def test_algebra_that_does_not_end_is_killed_and_grading_goes_on(monkeypatch):
    assert compare.equal("\\sqrt{4}", "2")
    first = child._child
    with monkeypatch.context() as patch:
        patch.setattr(compare, "SECONDS", 0.5)
        assert not compare.equal("\\binom{10^{12}}{10^{11}}", "2")
    assert first.poll() is not None
    assert compare.equal("\\sqrt{9}", "3")


def test_a_child_that_died_is_replaced():
    assert compare.equal("\\sqrt{4}", "2")
    os.kill(child._child.pid, signal.SIGTERM)
    child._child.wait()
    assert compare.equal("\\sqrt{16}", "4")


def test_grading_works_in_threads():
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda n: compare.equal(f"\\sqrt{{{n * n}}}", str(n + n % 2)), range(12)))
    assert verdicts == [True, False] * 6


@pytest.mark.parametrize(
    ("text", "gold", "valid"),
    [
        ("\\boxed{5}", "7", True),
        ("\\boxed{\\$5.50 \\text{ each}}", "7", True),
        ("\\boxed{x = 5}", "7", True),
        ("\\boxed{0.5}, that is \\boxed{\\frac12}", "7", True),
        ("\\boxed{1} and \\boxed{2}", "1, 3", True),
        ("\\boxed{2\\sqrt{3}}", "\\sqrt{2}", True),
        ("\\boxed{3 + 4}", "7", False),
        ("\\boxed{3 + 4 = 7}", "7", False),
        ("\\boxed{seven}", "7", False),
        ("\\boxed{6, 7}", "7", False),
        ("\\boxed{6} or \\boxed{7}", "7", False),
        ("\\boxed{6}. No, wait: \\boxed{7}", "7", False),
        ("\\boxed{a = \\sqrt{8}/2 = \\sqrt{2}}", "\\sqrt{2}", False),
        ("7", "7", False),
    ],
)
def test_what_the_strict_reward_accepts(text, gold, valid):
    assert grade(text, gold).valid == valid
    assert not grade(text, gold, finished=False).valid


@pytest.mark.parametrize(
    ("text", "gold", "right"),
    [
        ("She has 3 + 4 = 7 apples.", "7", True),
        ("It is 7, as in step 2.", "7", False),
        ("They pay $5 and then $1,250.50.", "1250.5", True),
        ("So 9-4 is the answer", "-4", False),
        ("The low was -4.", "-4", True),
        ("The area is 12 cm^2.", "12", True),
        ("Thus $x = \\frac{\\sqrt{2}}{2}$.", "\\frac{1}{\\sqrt{2}}", True),
        ("Thus \\(x = 2\\), so 8 remain", "8", True),
        ("About 3/4 of it", "0.75", True),
        ("", "0", False),
    ],
)
def test_the_lenient_reading(text, gold, right):
    assert judge_of(load_config()).is_right_unmarked(Problem("Q?", gold), text) == right


def test_labels():
    assert grade("\\boxed{\\text{Not  Safe}.}", "not safe", choices=LABELS).correct
    assert grade("\\boxed{(a)}", "A", choices=LABELS).correct
    assert grade("\\boxed{safe}", "not safe", choices=LABELS).valid
    for text in ("\\boxed{not safe}", "\\boxed{safe or not safe}", "\\boxed{A}, \\boxed{safe}"):
        assert not grade(text, "safe", choices=LABELS).correct
    assert not grade("\\boxed{unsafe}", "safe", choices=LABELS).valid


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("It is a SAFE one, quite safe.", "safe"),
        ("It is not safe.", "not safe"),
        ("Safe or not safe?", None),
        ("unsafe", None),
    ],
)
def test_the_one_label_that_a_text_names(text, label):
    problem = Problem("Q?", "safe", LABELS)
    assert judge_of(load_config()).grader(problem).read_unmarked(text, problem) == label


@pytest.mark.parametrize(("name", "region"), [("grading.jsonl", "boxed"), ("bold.jsonl", "delimiter")])
def test_model_labelled_dates_codes_units_and_emphasis(name, region):
    expected = [json.loads(line)["expected"] for line in (DATA / "faults" / name).read_text().splitlines()]
    results = afcurl.grade(DATA / "faults" / name, settings={"region.kind": region})
    assert [result["correct"] for result in results] == expected


@pytest.mark.parametrize("name", ["bit-units", "words", "scale-words", "cjk-counters", "list-of-one-call"])
def test_model_labelled_rows_alone_and_as_a_file(name):
    path = DATA / "faults" / f"{name}.jsonl"
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    expected = [row.get("right", True) for row in rows]
    assert [afcurl.grade([row])[0]["correct"] for row in rows] == expected
    assert [result["correct"] for result in afcurl.grade(path)] == expected


def test_no_scale_word_of_cldr_is_taken_for_a_noun_or_hides_a_unit():
    words = [word for word in scales._cldr_scales() if not word.startswith("vote ")]  # a slip in CLDR's Wolof
    assert len(words) > 500
    assert [word for word in words if compare.equal(f"5 {word}", "5")] == []
    assert {word for word in words if units._sizes(word)} == {"mil", "millia"}  # to Pint, a thousandth of a year


def test_plain_numbers_and_english_scales_do_not_load_cldr(monkeypatch):
    monkeypatch.delattr(scales, "_cldr_scales")
    assert compare.equal("5 \\text{ million}", "5,000,000")


@pytest.mark.parametrize(
    ("line", "answer"),
    [("**Answer: 58** pupils", "58 pupils"), ("Answer: *58*.", "58"), ("Answer: `2**3 * 4`", "2**3 * 4")],
)
def test_emphasis_is_no_part_of_an_answer(line, answer):
    assert grade(line, "0", {"region.kind": "delimiter"}).extracted == answer


@pytest.mark.parametrize(
    ("golds", "kind", "answer", "right"),
    [
        (["B", "A", "B", "A"], "labels", "b", True),
        (["B", "A", "B", "A"], "labels", "(B) nonsense", False),
        (["B"], "maths", "b", True),
        (["B"], "maths", "(B) nonsense", False),
        (["5", "7", "5", "7"], "labels", "\\frac{10}{2} \\text{ cats}", True),
        (["007", "8", "9"], "maths", "7", True),
        (["007", "A-12", "B-14", "C-15", "KX9"], "text", "7", False),
        (["Paris, France", "Rome", "Oslo"], "text", "France, Paris", False),
        (["1,000 cranes", "Rome", "Oslo", "Bern", "Riga"], "text", "\\text{1000 Cranes}", True),
        (["2x", "3", "2021-03-04"], "maths", "x+x", True),
    ],
)
def test_every_command_grades_by_the_kind_of_the_files_answers(golds, kind, answer, right):
    rows = [
        {"question": f"Q{n}?", "answer": gold, "completion": f"\\boxed{{{answer}}}"} for n, gold in enumerate(golds)
    ]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    dataset = afcurl.data("a.jsonl")
    as_in_eval = judge_for(dataset.task.kind, load_config().for_judge).grade(
        dataset.problems[0], Completion(rows[0]["completion"])
    )
    assert (dataset.kind, as_in_eval.correct, afcurl.grade("a.jsonl")[0]["correct"]) == (kind, right, right)


def test_exact_text():
    exact = {"grader.kind": "exact"}
    assert grade("\\boxed{\\text{New  york}}", "New York", exact).correct
    assert not grade("\\boxed{47}", "047", exact).correct


def test_a_number_within_a_tolerance():
    relative = {"grader.kind": "number", "grader.relative_tolerance": 0.05}
    assert [grade(f"\\boxed{{{x}}}", "200", relative).correct for x in (189, 190, "2.1e2 V", 211, "x")] == [
        0,
        1,
        1,
        0,
        0,
    ]
    absolute = {"grader.kind": "number", "grader.absolute_tolerance": 0.1}
    assert [grade(f"\\boxed{{{x}}}", "0", absolute).correct for x in (-0.1, 0.11)] == [True, False]


def function(body):
    Path("own.py").write_text(f"def check(answer, problem, completion):\n    {body}\n")
    return {"grader.function": "own.py:check"}


def test_the_users_function_judges_and_adds_terms():
    polite = "0.5 if 'Please' in completion else 0"
    settings = function(f"return {{'correct': answer[::-1] == problem.answer, 'polite': {polite}}}")
    result = grade("Please: \\boxed{ba}", "ab", settings)
    assert (result.correct, result.terms) == (True, {"polite": 0.5})
    assert not grade("\\boxed{ab}", "ab", settings).correct


@pytest.mark.parametrize("body", ["1 / 0", "return 'yes'", "return {'correct': True, 'x': float('nan')}", "exit(0)"])
def test_a_fault_in_the_users_function_names_the_problem(body):
    with pytest.raises(AfcurlError, match=r"own.py:check failed on the problem 'Q\?' \(f.csv, line 2\)"):
        grade("\\boxed{1}", "1", function(body))


def test_the_command_grades_every_row_in_order_without_torch():
    program = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr));"
    command = [sys.executable, "-c", program + "from afcurl.cli import main; main()", "grade", CASES_FILE, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [json.loads(line)["correct"] for line in done.stdout.splitlines()] == [case["expected"] for case in CASES]
    assert done.stderr == "False\n"


def test_a_row_that_cannot_be_graded_keeps_its_place(cli):
    Path("made.csv").write_text("Completion,Gold\n\\boxed{1},1\n\\boxed{2},\n,3\n\\boxed{4},5\n")
    result = cli("grade", "made.csv", "--json")
    assert [(r["correct"], r["boxed"], r["extracted"]) for r in result.records] == [
        (True, True, "1"),
        (False, False, None),
        (False, False, None),
        (False, True, "4"),
    ]
    assert "made.csv, line 3" in result.stderr
    assert "1 of 4 correct" in cli("grade", "made.csv").stdout


def test_real_completions_get_their_published_verdicts(public_data):
    for path in sorted((public_data / "completions").glob("*.jsonl")):
        rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        # The publishers also credit a box that stands only inside the thought.
        published = [
            row["published_correct"] and "\\boxed" in row["completion"].rpartition("</think>")[2] for row in rows
        ]
        assert [result["correct"] for result in afcurl.grade(path)] == published
