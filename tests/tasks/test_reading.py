"""Files that are easily misread. The right values in tests/data/faults are model-labelled."""

import json
from pathlib import Path

import pytest
from places import DATA

import afcurl
from afcurl import AfcurlError
from afcurl.grading.calls import NO_CALL

FILES = DATA / "faults" / "files"
KILN = [json.dumps({"name": "set_kiln", "arguments": {"degrees": degrees}}) for degrees in (600, 750, 900, 1050)]


def read(name, target=None, **columns):
    return afcurl.data(FILES / name, target=target, settings={"columns": columns})


def answers(dataset):
    return [problem.answer for problem in dataset.problems]


def labelled(golds, column="answer"):
    return afcurl.data([{"question": f"Q{n}?", column: gold} for n, gold in enumerate(golds)])


@pytest.mark.parametrize("first_row", ["", "4,50,0.1,0\n"])
def test_a_row_that_holds_the_targets_number_is_no_header(first_row):
    Path("a.csv").write_text(first_row + (FILES / "no-header-target.csv").read_text())
    dataset = afcurl.data("a.csv", target="4")
    assert answers(dataset)[-9:] == list("010101010") and len(dataset.problems) == 9 + len(first_row.split())


@pytest.mark.parametrize("mark", ["NA", "NaN", "?", "n/a", "null"])
def test_a_missing_label_is_skipped_and_reported(mark):
    Path("a.csv").write_text((FILES / "missing-label.csv").read_text().replace("NA", mark))
    dataset = afcurl.data("a.csv", target="state")
    assert dataset.labels == {"ok": 4, "worn": 4} and "missing value" in dataset.skipped[1]
    assert afcurl.data("a.csv", target="state", settings={"grader.choices": ["ok", "worn", mark]}).labels[mark] == 2


def test_spellings_that_are_each_common_stay_apart_in_reading_and_in_grading():
    assert read("labels-case.csv", "Genotype").labels == dict.fromkeys(["AA", "Aa", "aa", "Bb"], 10)
    assert read("labels-stars.csv", "Rating").labels == {"*" * stars: 4 for stars in range(1, 6)}
    rows = [{"completion": "\\boxed{Aa}", "answer": gold} for gold in ["AA", "Aa", "aa"] * 3]
    assert [grade["correct"] for grade in afcurl.grade(rows)] == [False, True, False] * 3


def test_a_rare_spelling_is_merged_and_reported(caplog):
    assert labelled(["open"] * 20 + ["Open"] + ["shut"] * 9).labels == {"open": 21, "shut": 9}
    assert "'Open' as 'open'" in caplog.text


def test_two_targets_are_refused(cli):
    arguments = ["data", FILES / "missing-label.csv", "--target", "state", "--target", "load"]
    assert "a run predicts one column" in cli(*arguments, code=2).stderr


def test_a_stray_quote_between_tabs_is_text_and_a_quoted_cell_may_still_have_lines():
    merges = read("quote-merges.tsv").problems
    assert len(merges) == 7 and (merges[1].prompt, merges[3].prompt) == ('"never again, I said', 'fits a screen of 27"')
    assert [problem.prompt for problem in read("quote-refused.tsv").problems][1] == '"Free mugs" for all who reply'
    Path("a.tsv").write_text('text\tlabel\n"one\ntwo"\ta\n"say ""no"""\tb\n')
    assert [problem.prompt for problem in afcurl.data("a.tsv").problems] == ["one\ntwo", 'say "no"']


def test_row_names_may_be_words_and_a_hashtag_is_no_error():
    assert answers(read("row-names.tsv")) == ["15", "16"]
    assert len(read("hash-word.tsv").problems) == 5


@pytest.mark.parametrize(
    "name", ["call-arguments.jsonl", "call-turn.json", "function-call-field.jsonl", "wrapped-call.json"]
)
def test_a_call_is_found_however_it_is_written(name):
    dataset = read(name)
    assert dataset.kind == "calls" and answers(dataset)[:4] == KILN and not dataset.skipped
    assert ("set_kiln" in dataset.problems[0].tools) == (name in ("call-turn.json", "function-call-field.jsonl"))


def test_a_call_in_a_code_block_is_that_call():
    assert answers(labelled([f"```json\n{call}\n```" for call in KILN])) == KILN


def test_a_reply_in_words_among_calls_means_that_no_call_is_due():
    dataset = read("calls-and-words.jsonl")
    assert dataset.kind == "calls" and set(answers(dataset)) == {*KILN, NO_CALL} and not dataset.skipped


@pytest.mark.parametrize("name", ["thought-in-gold.jsonl", "reasoning-field.jsonl"])
def test_a_thought_is_a_solution_and_no_part_of_the_gold(name):
    dataset = read(name)
    assert answers(dataset) == ["12", "21", "33", "27"] and dataset.solutions == 4
    assert "4 * 3 = 12" in dataset.problems[0].solution


@pytest.mark.parametrize("gold", [[{"name": "Ann", "role": "admin"}], [{"from": "A", "value": 3}], {"text": ["a"]}])
def test_an_object_is_no_chat_for_the_name_of_a_key(gold):
    assert json.loads(labelled([gold]).problems[0].answer) == gold


def test_nan_in_a_json_gold_is_reported():
    dataset = read("json-nan-gold.jsonl")
    assert len(dataset.problems) == 5 and "NaN" in dataset.skipped[0]


def test_rows_may_be_chats_lists_or_nested():
    assert answers(read("chat-lines.jsonl")) == ["6", "17", "35"]
    assert read("pairs.json", prompt="1", answer="2").problems == read("nested-text.json", prompt="said.text").problems
    assert read("pairs.json", prompt="1", answer="2").problems[0].prompt == "dim the lamp"


def test_every_row_has_the_value_of_its_merged_cell():
    assert all(problem.prompt.startswith("The ") for problem in read("merged-passage.xlsx").problems)
    assert sorted(read("merged-label.xlsx").labels.values()) == [5, 5, 5]
    assert not any("?" in problem.prompt for problem in read("merged-feature.xlsx", "State").problems)


def test_a_header_in_two_rows_names_every_column():
    assert (
        read("two-row-header.xlsx", "State").problems[0].prompt == "Heat in 24, Heat out 88, Load low 5, Load high 51"
    )


def test_a_column_without_a_heading_is_reported():
    Path("a.csv").write_text("Heat,,State\n" + "".join(f"{n % 7},{n % 5},{'ab'[n % 2]}\n" for n in range(12)))
    assert afcurl.data("a.csv", target="State").left_out == ("column 2, which has no heading",)


@pytest.mark.parametrize(
    "labels", [["<=50K", ">50K"], ["C++", "C#", "Go"], ["1-star", "2-star"], ["正面", "中性（其他）"]]
)
def test_labels_may_hold_symbols(labels):
    assert labelled(labels * 4).labels == dict.fromkeys(labels, 4)


def test_a_templates_marks_are_no_part_of_a_question_or_a_gold():
    assert read("eos-in-gold.jsonl").labels.keys() == {"good", "bad"}
    problem = read("rendered-prompt.jsonl").problems[0]
    assert (problem.system, problem.prompt) == ("Be brief.", "A shelf has 19 mugs and gets 20 more. How many now?")
    with pytest.raises(AfcurlError, match="marks of a chat template"):
        afcurl.data([{"prompt": "<s>[INST] 2 + 2? [/INST]", "answer": 4}])
    with pytest.raises(AfcurlError, match="ends with the start of a reply"):
        read("prefill.jsonl")


def test_a_list_that_is_stored_as_text_is_read_as_the_list():
    path = FILES / "gold-list-text.jsonl"
    expected = [json.loads(line)["right"] for line in path.read_text().splitlines()]
    assert [grade["correct"] for grade in afcurl.grade(path)] == expected
    assert answers(labelled(["[0, 1]"])) == ["[0, 1]"]


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        ("2 + 3 = 5\n#### 5\nThe answer is: 5", "5"),
        ("<think>hm</think><answer>5</answer>", "5"),
        ("<thinking>maybe \\boxed{9}</thinking>0", "0"),
        ("[THINK]maybe \\boxed{9}[/THINK]0", "0"),
        ("\\boxed{0} and \\boxed{5}", "0, 5"),
        ("3 + 2.5 = 5.5. The answer is 5.5.", "5.5"),
        ("{'city': 'Rome', 'n': 1}", '{"city": "Rome", "n": 1}'),
        ('Here it is:\n```json\n{"n": 1}\n```', '{"n": 1}'),
        ('<function=set_kiln>{"degrees": 600}</function>', KILN[0]),
        ('<|python_tag|>{"name": "set_kiln", "parameters": {"degrees": 600}}', KILN[0]),
    ],
)
def test_the_gold_of_a_reply_is_its_final_answer(reply, gold):
    assert answers(labelled([reply], "response")) == [gold]


def test_a_column_of_calls_comes_before_a_reply_and_an_empty_one_is_no_call():
    cells = [[json.loads(KILN[0])], None, []]
    assert answers(afcurl.data([{"prompt": "Q", "response": "One moment.", "tool_calls": x} for x in cells])) == [
        KILN[0],
        NO_CALL,
        NO_CALL,
    ]


def test_an_empty_list_is_a_gold_beside_lists_of_objects_and_spans_are_texts():
    assert answers(labelled([[{"city": "Rome"}], []])) == ['[{"city": "Rome"}]', "[]"]
    assert answers(labelled([[{"text": "Rome", "answer_start": 3}]], "answers")) == ["Rome"]


def test_a_quiz_lists_its_options_as_answers():
    rows = [{"question": "Capital?", "answers": ["Rome", f"Paris {n}", "Oslo"], "correct": n} for n in range(3)]
    problems = afcurl.data(rows).problems
    assert [problem.answer for problem in problems] == ["A", "B", "C"] and "B) Paris 0" in problems[0].prompt


def test_a_question_keeps_its_context_and_a_chat_may_be_saved_as_text():
    (problem,) = afcurl.data([{"instruction": "When?", "context": "It opens at 8.", "response": "8"}]).problems
    assert problem.prompt == "It opens at 8.\n\nWhen?"
    chat = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "4"}]
    assert afcurl.data([{"messages": str(chat)}]).problems == afcurl.data([{"messages": chat}]).problems


def test_a_quote_that_swallows_rows_between_commas_is_reported_once(caplog):
    Path("a.csv").write_text('text,label\n"Great phone,pos\nbad,neg\nit is 5",pos\nfine,pos\nugh,neg\n')
    afcurl.data("a.csv")
    assert caplog.text.count("line 2: a quote makes one cell of 3 lines") == 1
