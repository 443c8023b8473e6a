"""`--target`, labels, and the dev split."""

from calendar import month_abbr
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from setups import setup_of

import afcurl
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.problems.order import balanced_batch_at


def write(header, row, count=200, name="a.csv"):
    random = Random(0)
    Path(name).write_text("\n".join([header, *(row(n, random) for n in range(count))]) + "\n", encoding="utf-8")
    return name


def answering(golds, column="answer"):
    return afcurl.data(write(f"question,{column}", lambda n, _: f"Q{n}?,{golds[n]}", len(golds)))


def splits_of(target="y"):
    return setup_of("default", {"data": "a.csv", "columns.target": target}).splits


def test_the_question_has_the_readings_rounded_and_no_identifier_or_timestamp(cli):
    def row(n, random):
        readings = f"{random.uniform(20, 24):.6f},{random.uniform(0, 900):.3f},{random.uniform(0.002, 0.006)}"
        ids = f"{n + 1},M{random.randrange(10**8)},{n % 7},2024-03-{n // 10 + 1:02} 10:0{n % 10},north"
        return f"{ids},{readings},{random.randint(1, 9)},{random.choice('LM')},{random.randint(0, 1)}"

    write("No,Serial,machineId,When,Site,Heat [C],Light,Ratio,Cycle time,Type,Fault", row)
    dataset = afcurl.data("a.csv", target="fault")
    assert dataset.task.reader.template == (
        "Heat [C] {Heat [C]:.1f}, Light {Light:.0f}, Ratio {Ratio:.4f}, Cycle time {Cycle time}, Type {Type}"
    )
    assert dataset.problems[0].prompt.startswith("Heat [C] 23.4, Light 682, Ratio 0.0037, ")
    assert dataset.problems[0].choices == ("0", "1") and dataset.time_order == 1
    shown = cli("data", "a.csv", "--target", "Fault")
    for note in ("'No', an id", "'Serial', an id", "'machineId', an id", "'When', a timestamp", "'Site', which never"):
        assert note in shown.stdout
    assert "away" not in shown.stderr


def test_settings_choose_drop_format_and_name(cli):
    write("id,a,b,y", lambda n, _: f"{n},{n * 7 % 13 - 0.04},{'' if n == 0 else n % 5},{n % 2}.0")

    def first(*settings):
        return cli("data", "a.csv", "--target", "y", *(f"--set={one}" for one in settings), "--json").records[0]

    assert first()["prompt"] == "a 0.0, b ?"
    assert first("columns.use=b,id")["prompt"] == "b ?, id 0"
    assert first("columns.drop=b", "columns.names=ok,fault") == {
        "prompt": "a 0.0",
        "answer": "ok",
        "choices": ["fault", "ok"],
    }
    assert first("columns.prompt=A is {a:.3f}")["prompt"] == "A is -0.040"
    assert "Did you mean 'id'?" in cli("data", "a.csv", "--target", "y", "--set", "columns.drop=idd", code=2).stderr
    assert "no column 'z'" in cli("data", "a.csv", "--target", "z", code=2).stderr


@pytest.mark.parametrize(("cell", "shown"), [('"2,635"', "2635"), ("２６３５", "2635"), ("NaN", "?")])
def test_a_number_is_written_alike_however_it_was_typed(cell, shown):
    write("a,b,y", lambda n, _: f"{n * 37 % 101 if n else cell},{n % 3},{n % 2}")
    assert afcurl.data("a.csv", target="y").problems[0].prompt == f"a {shown}, b 0"


def test_a_column_that_gives_the_target_away_is_named_and_one_that_only_helps_is_not(caplog):
    write(
        "wear,cause,y",
        lambda n, random: f"{int(n % 10 == 0 or random.random() < 0.2)},{int(n % 20 == 0)},{int(n % 10 == 0)}",
    )
    afcurl.data("a.csv", target="y")
    assert caplog.messages == [
        "cause may give 'y' away. Leave out what is not known when you predict: --set 'columns.drop=cause'"
    ]


def test_one_column_of_text_is_the_question_and_r_row_names_are_no_column():
    write('"text","y"', lambda n, _: f'"{n + 1}","Where is card {n}?",{"ab"[n % 2]}')
    assert afcurl.data("a.csv", target="y").problems[1] == Problem("Where is card 1?", "b", ("a", "b"))


@pytest.mark.parametrize(
    ("golds", "labels"),
    [
        (["0", "1"] * 4, 2),
        (["1", "1.0", "0", "0"] * 2, 2),
        (["हाँ", "नहीं"] * 3, 2),
        (["开", "关"] * 3, 2),
        ([f"kind_{n}" for n in range(1000)] * 2, 1000),
        ([str(n % 40) for n in range(400)], 0),
        (["x^2", "\\pi"] * 9, 0),
    ],
    ids=["bits", "spellings", "hindi", "chinese", "a thousand", "sums", "formulas"],
)
def test_which_golds_are_labels(golds, labels):
    dataset = answering(golds)
    assert len(dataset.problems[0].choices) == labels and not dataset.skipped


def test_many_numbers_are_labels_in_a_column_so_named_up_to_the_limit():
    assert len(answering([str(n % 40) for n in range(400)], "label").problems[0].choices) == 40
    with pytest.raises(AfcurlError, match="1,001 different labels"):
        answering([str(n) for n in range(1001)] * 2, "label")


@pytest.mark.parametrize("stray", ["?", "3.5 kg"])
@pytest.mark.parametrize("labels", [("heat", "run"), ("0", "1")])
def test_a_stray_cell_is_reported_and_the_rest_stay_labels(labels, stray):
    dataset = answering([*labels * 4, stray])
    assert dataset.problems[0].choices == labels
    (skipped,) = dataset.skipped
    assert skipped.startswith("a.csv, line 10: ") and repr(stray) in skipped


def test_the_dev_split_has_enough_of_a_rare_label():
    write("a,y", lambda n, random: f"{random.randrange(10**9)},{int(n % 33 == 0)}", 5000)
    splits = splits_of()
    assert Counter(problem.answer for problem in splits.dev) == {"0": 170, "1": 30}
    assert len(splits.train) == 4800 and not set(splits.train) & set(splits.dev)


@pytest.mark.parametrize(
    "form", ["2024-{m:02}-{d:02}", "{d}/{m}/2024", "{m}/{d}/2024", "{d} {name} 2024", "{name} {d} 2024"]
)
@pytest.mark.parametrize("backward", [False, True])
def test_a_log_is_validated_on_its_end(form, backward):
    def row(n, _):
        day = 199 - n if backward else n
        return (
            f"{form.format(m=day // 20 + 1, d=day % 20 + 1, name=month_abbr[day // 20 + 1])},day {day} it was,{n % 2}"
        )

    write("date,note,y", row)
    days = [[int(one.prompt.split()[1]) for one in part] for part in (splits_of().train, splits_of().dev)]
    assert (max(days[0]), min(days[1]), len(days[1])) == (159, 160, 40)


def test_a_log_whose_end_lacks_a_label_is_split_by_label():
    write("date,note,y", lambda n, _: f"2024-01-01 {n // 60}:{n % 60:02},row {n} it was,{int(n < 50)}")
    assert {problem.answer for problem in splits_of().dev} == {"0", "1"}


def test_balanced_batches_give_each_label_its_turn_and_each_problem_its_own():
    met = [one for step in range(1, 7) for one in balanced_batch_at(step, ["ab", "cdefghijklmn"], 4, seed=0)]
    assert Counter(met) == {"a": 6, "b": 6, **dict.fromkeys("cdefghijklmn", 1)}


def test_the_public_tables_are_read_with_no_setting(public_data, caplog):
    rooms = afcurl.data(public_data / "occupancy/datatraining.txt", target="Occupancy")
    assert (len(rooms.problems), rooms.time_order, rooms.left_out) == (8143, 1, ("'date', a timestamp",))
    machines = afcurl.data(public_data / "ai4i/ai4i2020.csv", target="Machine_failure")
    assert machines.labels["1"] == 339 and "TWF, HDF, PWF, OSF may give" in caplog.text
    assert machines.left_out == ("'UDI', an identifier", "'Product ID', an identifier")
    assert len(afcurl.data(public_data / "banking77/train.csv", target="category").labels) == 77
