import datetime
import gzip
import json
import tracemalloc
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from places import DATA
from setups import setup_of

import afcurl
from afcurl.core.errors import AfcurlError
from afcurl.problems import survey
from afcurl.problems.builtin.tasks import SPLITS, TASKS
from afcurl.problems.formats import rows
from afcurl.problems.order import batch_at

PAIRS = [("Café, how much?", "047"), ('Half of "one"?', "1/2"), ("Line one\nline two?", "None"), ("Mean?", "3.5")]
CSV = 'question,answer\n"Café, how much?",047\n"Half of ""one""?",1/2\n"Line one\nline two?",None\nMean?,3.5\n'
RECORDS = [{"question": question, "answer": answer} for question, answer in PAIRS]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def packed(data):
    """Without the time, which would enter a test's name and differ between workers."""
    return gzip.compress(data, mtime=0)


def read(name, content=None, **settings):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return afcurl.data(name, settings=settings)


def pairs(dataset):
    return [(problem.prompt, problem.answer) for problem in dataset.problems]


def separated(separator):
    return CSV.replace('",', '"' + separator).replace("n,a", f"n{separator}a").replace("?,3", f"?{separator}3")


def workbook(lines, *more_sheets):
    book = openpyxl.Workbook()
    for sheet, content in [(book.active, lines), *((book.create_sheet(), sheet) for sheet in more_sheets)]:
        for line in content:
            sheet.append(line)
    return book


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("WINDOWS.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("semicolons.csv", "sep=;\n" + separated(";")),
        ("comma-decimal.csv", separated(";").replace("3.5", "3,5")),
        ("tabs.tsv", separated("\t")),
        ("unicode-text.txt", separated("\t").encode("utf-16")),
        ("titled.csv", "Quiz, week 3\n\n,\n" + CSV.replace("question,answer", " Question , ANSWER ") + ",\n\n"),
        ("two-joined.csv", CSV.replace("Mean?", "question,answer\nMean?")),
        ("comma-decimal.tsv", separated("\t").replace("3.5", "3,5")),
        ("packed.csv.gz", packed(CSV.encode())),
        ("packed.jsonl.GZ", packed(JSONL.encode())),
        ("clean.jsonl", JSONL),
        ("loose.jsonl", "\ufeff\n" + JSONL.replace('"question"', '"Question"', 2).replace("\n", "\r\n\r\n")),
        ("lines.json", JSONL),
        ("array.json", json.dumps(RECORDS, indent=2)),
        ("wrapped.json", json.dumps({"version": 1, "data": RECORDS})),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_file_as_people_save_it(name, content):
    dataset = read(name, content)
    assert (pairs(dataset), dataset.skipped) == (PAIRS, ())


def test_parquet_and_a_workbook():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), "a.parquet")
    workbook([["Notes"]], [["Quiz"], [], [None, "Question", "Answer"], *([None, *pair] for pair in PAIRS)]).save(
        "a.xlsx"
    )
    assert pairs(read("a.parquet")) == pairs(read("a.xlsx")) == PAIRS


def test_a_workbooks_cells_are_read_as_shown():
    cells = [
        (47, "000"),
        (0.125, "0.0%"),
        (3.0, "General"),
        (0.1 + 0.2, "General"),
        (datetime.datetime(2026, 1, 2), "d-mmm"),
    ]
    book = workbook([["question", "answer"], *(["Q?", value] for value, _ in cells), ["Q?", "#DIV/0!"]])
    for number, (_, style) in enumerate(cells, 2):
        book.active.cell(number, 2).number_format = style
    book.save("a.xlsx")
    dataset = read("a.xlsx")
    assert [answer for _, answer in pairs(dataset)] == ["047", "12.5%", "3", "0.3"]
    assert "row 6: the spreadsheet turned a cell into a date" in dataset.skipped[0]
    assert "row 7: a cell holds the error #DIV/0!" in dataset.skipped[1]


def test_problems_on_two_sheets_need_a_choice():
    workbook([["question", "answer"], ["A?", 1]], [["question", "answer"], ["B?", 2]]).save("a.xlsx")
    with pytest.raises(AfcurlError, match=r"columns\.sheet"):
        read("a.xlsx")
    assert pairs(read("a.xlsx", columns={"sheet": "sheet1"})) == [("B?", "2")]


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    "record",
    [
        {"problem": "Q? Now.", "answer": 27, "solution": "Long."},
        {"problem": "Q? Now.", "solution": "\\boxed{1}, so \\boxed{27}."},
        {"input": "Q? Now.", "target": "27"},
        {"prompt": "Q? Now.", "ground_truth": "27"},
        {"question": "Q? Now.", "answer": "9 * 3\n#### 27"},
        {"Body": "Q?", "Question": "Now.", "Answer": 27},
        {"messages": chat(("system", "Box it."), ("user", "Q? Now."), ("assistant", "So \\boxed{27}"))},
        {"conversations": [{"from": "human", "value": "Q? Now."}, {"from": "gpt", "value": "27"}]},
        {"prompt": chat(("user", "Q? Now.")), "reward_model": {"ground_truth": "\\boxed{27}", "style": "rule"}},
    ],
)
def test_common_layouts(record):
    assert pairs(read("a.jsonl", json.dumps(record))) == [("Q? Now.", "27")]


def test_json_numbers_keep_their_digits():
    content = (
        '{"input": "A", "target": 1.10}\n{"input": "B", "target": 100000000000000001}\n{"input": "C", "target": 0}'
    )
    assert [answer for _, answer in pairs(read("a.jsonl", content))] == ["1.10", "100000000000000001", "0"]


def test_a_template_over_readings_and_labels_found_in_the_answers():
    content = "Temp (C);Load %;Action\n81,5;40;Cool\n20;35;heat\n90;10;cool\n15;;heat\n10;5;heat\n95;5;cool\n"
    dataset = read("a.csv", content, columns={"prompt": "{{T}} {temp (c)}, load {Load %}", "answer": "action"})
    assert pairs(dataset)[0] == ("{T} 81.5, load 40", "cool")
    assert dataset.problems[0].choices == ("cool", "heat")
    assert dataset.skipped == ("a.csv, line 5: its 'load_%' is empty",)


def test_bad_rows_are_skipped_and_named_by_file_and_line(cli):
    Path("a.csv").write_text('question,answer\n"Two\nlines",1\nNo answer,\n,3\nOne, two,4\nGood,5\nGOOD,5\n')
    result = cli("data", "a.csv")
    for fact in ("Problems: 3", "Duplicate questions: 1", "Rows skipped: 3", "a.csv, line 4: its gold is empty"):
        assert fact in result.stdout
    assert "a.csv, line 5: its 'question' is empty" in result.stderr
    assert "a.csv, line 6: it has more cells" in result.stderr
    dataset = read("a.jsonl", JSONL + '{"question": "cut\n[1]\n{"question": "\\ud83d", "answer": 1}\n')
    assert [reason.split(":")[0] for reason in dataset.skipped] == [f"a.jsonl, line {n}" for n in (5, 6, 7)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "heat,action\n1,2\n", r"columns heat, action.*columns\.prompt"),
        ("a.csv", "question,answer,Answer\nQ,1,2\n", "two columns named 'answer'"),
        ("a.csv", 'question,answer\nA,1\n"B,2\nC,3\n', "line 3: a quote is not closed"),
        ("a.csv", "question;answer\nQ;1,250\n", r"line 2: the comma in 1,250.*columns\.decimal"),
        ("a.csv", CSV.encode("cp1252"), r"line 2 is not UTF-8.*columns\.encoding=cp1252"),
        ("a.csv", "", "holds no problems"),
        ("a.csv", "question,answer\nQ,\n", "No row of a.csv can be used"),
        ("a.json", '[\n{"question": "Q",\n"answer": }]', "line 3 is not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.xlsx", CSV, "cannot be read as a workbook"),
        ("a.xlsx", (DATA / "faults/damaged.xlsx").read_bytes(), "cannot be read as a workbook"),
        ("a.csv.gz", packed(CSV.encode())[:-9], "a.csv.gz cannot be read"),
        ("a.tsv", "question\tanswer\nQ\t1,250\n", r"line 2: the comma in 1,250.*columns\.decimal"),
        ("a.tsv", "question\tanswer\nQ\t1,2\nR\t1,2,3\n", "the comma in 1,2 may or may not"),
        ("a" * 300 + ".csv", None, "name too long"),
        ("a.parquet", CSV, "cannot be read as Parquet"),
        ("a.xls", CSV, "Save it as"),
        ("missing.csv", None, "There is no file missing.csv"),
        ("gsm8", None, "Did you mean 'gsm8k'"),
        ("math500:train", None, "no split 'train'"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_cannot_be_read_is_refused_with_its_cause(name, content, message):
    with pytest.raises(AfcurlError, match=message):
        read(name, content)


def test_the_decimal_mark_can_be_given():
    content = "question;answer\nQ;1,250\n"
    assert [pairs(read("a.csv", content, columns={"decimal": mark}))[0][1] for mark in ",."] == ["1.250", "1,250"]


def test_an_encoding_can_be_named():
    assert pairs(read("a.csv", CSV.encode("cp1252"), columns={"encoding": "Windows-1252"})) == PAIRS
    with pytest.raises(AfcurlError, match="it must be an encoding"):
        read("a.csv", columns={"encoding": "zip"})


def test_a_decimal_comma_between_commas_is_warned_of(caplog):
    assert pairs(read("a.csv", 'question,answer\nQ,"3,5"\n'))[0][1] == "3,5"
    assert "line 2: 3,5 is read as a list" in caplog.text


def test_columns_without_a_header_are_named_by_position(caplog):
    by_position = {"prompt": 1, "answer": 2}
    assert [gold for _, gold in pairs(read(DATA / "faults/no-header.tsv", columns=by_position))] == ["12", "160"]
    workbook(PAIRS).save("a.xlsx")
    assert pairs(read("a.xlsx", columns=by_position)) == PAIRS and "without a header" in caplog.text
    assert len(read("a.csv", "4,7\n1,2\n5,9\n", columns=by_position).problems) == 3
    with pytest.raises(AfcurlError, match="call them 1, 2 and so on"):
        read(DATA / "faults/no-header.tsv")


@pytest.mark.parametrize("columns", [{"prompt": "{heat} at {load}", "answer": "action"}, {"target": "action"}])
def test_a_spreadsheets_errors_are_reported_and_reach_no_question(columns):
    dataset = read(DATA / "faults/error-cells.csv", columns=columns)
    assert [reason.partition("line ")[2] for reason in dataset.skipped if "the error" in reason] == [
        "6: a cell holds the error #N/A",
        "7: a cell holds the error #DIV/0!",
        "10: a cell holds the error #N/A",
    ]
    assert not [prompt for prompt, _ in pairs(dataset) if "#" in prompt or "N" in prompt]


def test_a_total_is_no_problem_but_a_value_of_that_name_is():
    workbook([["question", "answer"], ["q1", 4], ["Subtotal", 4], ["q2", 5], ["TOTAL:", 9], ["Mean", 4.5]]).save(
        "a.xlsx"
    )
    for dataset in (read(DATA / "faults/total-row.csv"), read("a.xlsx")):
        assert pairs(dataset) == [("q1", "4"), ("q2", "5")] and "sums up the rows" in dataset.skipped[-1]
    assert not read("a.csv", "question,answer\naverage,1\ngood,2\naverage,3\n").skipped


def test_rs_row_names_are_no_column():
    assert pairs(read(DATA / "faults/row-names.csv", columns={"prompt": "noise", "answer": "busy"}))[0] == ("61.5", "1")
    cars = '"mpg","hp","fast"\n"Mazda",21,110,0\n"Fiat",32,66,1\n'
    assert pairs(read("a.csv", cars, columns={"prompt": "mpg", "answer": "fast"})) == [("21", "0"), ("32", "1")]


def test_a_message_asks_only_for_what_is_lacking():
    with pytest.raises(AfcurlError, match=r"columns\.prompt") as error:
        read("a.csv", "heat,target\n1,2\n", columns={"answer": "target"})
    assert "columns.answer" not in str(error.value)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_large_file_is_read_as_a_small_one_without_holding_its_rows(name, monkeypatch):
    records = [{"question": f"What is {n} and one more?", "answer": str(n % 50)} for n in range(5000)]
    lines = (
        map(json.dumps, records) if "json" in name else ["question,answer", *(",".join(r.values()) for r in records)]
    )
    whole = read(name, "\n".join(lines))
    monkeypatch.setattr(survey, "_MOST_KEPT", 100)
    tracemalloc.start()
    try:
        assert read(name) == whole
        assert tracemalloc.get_traced_memory()[1] < 750 * len(records)
    finally:
        tracemalloc.stop()


def test_a_packed_file_has_the_limit_when_unpacked(monkeypatch):
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(AfcurlError, match="unpacked, is over the limit"):
        read("a.csv.gz", packed(CSV.encode() * 1000))


def test_limits():
    dataset = read("a.csv", f"question,answer\n{'x' * (rows.MAX_FIELD_CHARACTERS + 1)},1\nQ,2\n")
    assert "line 2: a field is over the limit" in dataset.skipped[0]
    with Path("huge.csv").open("wb") as file:
        file.truncate(rows.MAX_FILE_BYTES + 1)
    with pytest.raises(AfcurlError, match="over the limit of 500 MB"):
        read("huge.csv")


def test_text_stays_text_in_the_terminal(cli):
    Path("a.jsonl").write_text(json.dumps({"question": "[red]Q[/x] \x1b[2J :smile:", "answer": "1"}))
    assert "[red]Q[/x] \\x1b[2J :smile:" in cli("data", "a.jsonl").stdout
    assert cli("data", "a.jsonl", "--json").records[0]["prompt"] == "[red]Q[/x] \x1b[2J :smile:"


@pytest.mark.parametrize("task", TASKS)
def test_a_built_in_task_has_balanced_labels_and_splits_that_share_no_question(task):
    splits = [afcurl.data(f"{task}:{split}").problems for split in SPLITS]
    assert len({problem.prompt for problems in splits for problem in problems}) == sum(SPLITS.values())
    assert afcurl.data(task).problems == splits[-1]
    if task == "commands":
        assert set(Counter(json.loads(problem.answer)["name"] for problem in splits[-1][:198]).values()) == {33}
    elif task not in ("arithmetic", "stories"):
        assert Counter(problem.answer for problem in splits[-1][:198]) == dict.fromkeys(splits[-1][0].choices, 66)


def numbered(name, numbers):
    Path(name).write_text("question,answer\n" + "".join(f"Q{n},{n}\n" for n in numbers))
    return name


def test_held_out_problems_are_not_trained_on_even_as_duplicates():
    splits = [setup_of("paper", {"data": numbered("a.csv", [*range(100)] * 2), "seed": s}).splits for s in (1, 2)]
    assert (len(splits[0].train), len(splits[0].dev)) == (170, 15)
    assert not set(splits[0].train) & set(splits[0].dev)
    assert splits[0].dev == splits[1].dev


def test_problems_shared_with_the_dev_or_a_test_set_are_left_out():
    names = {"data": numbered("a.csv", range(9)), "dev": numbered("b.csv", [7, 8, 9]), "test": numbered("c.csv", [0])}
    splits = setup_of("paper", names).splits
    assert [problem.answer for problem in splits.train] == list("123456")
    assert splits.left_out == {"are also in the test set c.csv": 1, "are also in the dev set b.csv": 2}


def test_each_epoch_meets_every_problem_once_in_a_new_order():
    met = [problem for step in range(1, 6) for problem in batch_at(step, range(10), 4, 42)]
    assert sorted(met[:10]) == sorted(met[10:]) == list(range(10))
    assert met[:10] != met[10:]
