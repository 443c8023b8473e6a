"""What an engineer does with a report: decide whether to ship, compare two runs, and read it on a phone."""

import shutil
from pathlib import Path

import pytest
from pretend import boxed, questions, reply_with, unboxed

import afcurl
from afcurl.results.writing import plain
from afcurl.runs.folder import RunFolder

BRIEF_PROMPT = {"prompt.system": "Decide.", "validation.problems": 77}
PHONE = {"width": 390, "height": 844}


def test_the_terminal_the_page_the_card_and_python_give_one_verdict(train, opened, cli):
    run = train("run")
    assert "on 20 dev problems" in run.verdict.figures[0]
    terminal = cli("eval", "run", "--data", "test.csv").stdout
    (result,) = afcurl.evaluate("run", "test.csv")
    card = (afcurl.export("run", out="adapter") / "README.md").read_text()
    page, lines = opened("run").inner_text(".verdict.wins"), run.verdict.lines
    assert lines[1] == "Accuracy is 90.0% (95% interval 76.9% to 96.0%) on 40 problems of test.csv."
    assert result["conclusion"]["text"].splitlines() == lines
    assert all(line in terminal and line in page and plain(line) in card for line in lines)


def test_a_test_without_the_base_leads_the_dev_problems(train, opened, monkeypatch):
    run = train("run")
    reply_with(monkeypatch, unboxed, lambda number: boxed(number + 1))
    afcurl.evaluate("run", "test.csv", base=False)
    (verdict,) = opened("run").locator(".verdict").all()
    assert "Accuracy is 0.0%" in verdict.inner_text() and "wins" not in verdict.get_attribute("class")
    assert run.verdict.score.value == 0
    assert "dev problems" not in (afcurl.export("run", out="adapter") / "README.md").read_text()


def test_a_win_on_one_test_set_does_not_hide_a_loss_on_another(train, opened):
    run = train("run")
    afcurl.evaluate("run", ["test.csv", questions("tens.csv", range(2000, 2400, 20))])
    page = opened("run")
    assert "tens.csv" in page.locator(".verdict").first.inner_text() and "test.csv" in page.inner_text(".verdict.wins")
    assert run.verdict.outcome == "loses"


def test_repeats_dev_rows_and_a_small_trial_neither_ship_a_run_nor_hide_its_test(train):
    run = train("run")
    dev = [{"question": problem.prompt, "answer": problem.answer} for problem in RunFolder(run.out).rows("dev")]
    sets = [questions("repeats.csv", [1001, 1002] * 10), dev, questions("few.csv", [2001, 2004, 2008]), "test.csv"]
    repeats, on_dev, few, test = afcurl.evaluate("run", sets)
    assert (repeats["independent_problems"], repeats["conclusion"]["outcome"]) == (2, "open")
    assert on_dev["validated_on"] == 20 and on_dev["conclusion"]["next_step"].startswith("Measure it on a test set")
    assert few["conclusion"]["outcome"] == "ties" and run.verdict.lines == test["conclusion"]["text"].splitlines()


def test_several_samples_of_a_problem_count_as_one_problem(train, opened):
    train("run")
    afcurl.evaluate("run", "test.csv", k=3)
    page = opened("run")
    assert "on 40 problems of test.csv" in (first := page.locator(".verdict").first.inner_text()) and "k=3" in first
    assert page.inner_text("#count") == "1 to 10 of 120" and "pass@K" in page.inner_text("#tables")


def test_two_seeds_are_compared_on_the_problems_that_they_share(train, opened, monkeypatch, cli):
    train("a"), train("b", seed=1)
    afcurl.evaluate("a", "test.csv")
    reply_with(monkeypatch, unboxed, lambda number: boxed(number + number % 2))
    afcurl.evaluate("b", "test.csv", limit=30)
    page = opened("a", "b")
    shown = page.inner_text(".match")
    assert "b is worse than a." in shown and "On the 30 problems that they share, accuracy is 40.0% for b" in shown
    assert "only in their seed" in shown and page.locator(".match td").all_inner_texts() == ["seed", "42", "1"]
    page.click("text=Read them.")
    assert page.input_value("#outcome") == "Changed"
    assert page.inner_text("#count") == "1 to 10 of 15" and "a: right" in page.locator("article").first.inner_text()

    terminal = cli("eval", "a", "b", "--data", "test.csv").stdout
    assert "b is worse than a." in terminal and "The settings that differ" in terminal and "Say 1001." in terminal
    _, second = cli("eval", "a", "b", "--data", "test.csv", "--json").records
    assert second["against_first"]["difference"]["value"] == -0.5 and len(second["against_first"]["changed"]) == 20


def test_runs_that_share_no_problem_are_not_compared(train, opened):
    train("a"), train("b", **{"validation.every": 0})
    afcurl.evaluate("b", "test.csv")
    assert "cannot be compared" in opened("a", "b").inner_text(".match")


def test_a_parent_is_named_and_an_unfinished_run_says_so(train, opened):
    train("first"), train("second", init="first")
    page = opened("second")
    assert "the model that it began from (first)" in page.inner_text(".verdict")
    assert "first (the start)" in page.inner_text("#tables") and "untrained" not in page.inner_text("body")
    train("cut")
    shutil.rmtree(max(Path("cut/checkpoints").iterdir()))
    assert "Unfinished, at step" in opened("cut").inner_text(".verdict.open")


@pytest.mark.parametrize("count", [3, 77])
def test_the_commonest_confusions_come_first_and_can_be_read_on_a_phone(count, model_folder, opened):
    labels = [f"a_transfer_that_the_recipient_has_not_received_kind_{number}" for number in range(count)]
    rows = [{"text": f"Say {number}.", "label": labels[number % count]} for number in range(count * 10)]
    afcurl.train(model=model_folder, data=rows, steps=1, max_new_tokens=2, settings=BRIEF_PROMPT)
    page = opened("run")
    page.set_viewport_size(PHONE)
    first = page.locator("#mistakes .scroll").first
    assert "The commonest confusions" in first.inner_text() and first.bounding_box()["y"] < 1.5 * PHONE["height"]
    times, gold, said = first.locator("tbody tr").first.locator("td").all_inner_texts()
    assert int(times) > 0 and gold in labels and said in (*labels, "(no label)") and gold != said
    assert first.evaluate("table => table.scrollWidth <= table.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_filters_and_the_list_agree_after_going_back(train, opened):
    train("run")
    afcurl.evaluate("run", "test.csv")
    page = opened("run")
    page.select_option("#outcome", "Wrong")
    Path("other.html").write_text("<link rel='icon' href='data:,'>")
    page.goto(Path("other.html").resolve().as_uri())
    page.go_back()
    assert (page.input_value("#outcome"), page.inner_text("#count")) == ("Wrong", "1 to 4 of 4")


def test_search_looks_where_it_is_asked_to(train, opened):
    train("run")
    afcurl.evaluate("run", "test.csv")
    page = opened("run")
    page.fill("#search", "It is")
    assert page.inner_text("#count") == "None match"
    page.select_option("#place", "The reply that it is compared with")
    assert page.inner_text("#count") == "1 to 10 of 35"
    page.select_option("#place", "Gold")
    page.fill("#search", " 1007 ")
    assert page.locator(".question").all_inner_texts() == ["Say 1007."]


def test_the_keyboard_reaches_the_last_page_and_keeps_its_place(train, opened):
    train("run")
    page = opened("run")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "next":
            break
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert (page.inner_text("#count"), page.evaluate("document.activeElement.id")) == ("11 to 20 of 20", "next")
