"""The report, in headless browsers with the network off."""

import json
from pathlib import Path

import pytest
from pretend import boxed, reply_with, unboxed

import afcurl
from afcurl.reports.charts import LineChart, Series

HOSTILE = "</script><img src=x onerror=alert(1)><!--🙂"


def test_an_evaluated_run_gets_its_verdict_charts_and_working_filters(train, opened, monkeypatch):
    reply_with(monkeypatch, unboxed, lambda number: HOSTILE * (number == 1001) + boxed(number))
    name = "<img src=x onerror=alert(2)>"
    train(name, "paper", curriculum={"phase1_steps": 1, "ramp_steps": 2})
    afcurl.evaluate(name, "test.csv")
    page = opened(name)
    verdict = page.locator(".verdict.wins").inner_text()
    assert name in verdict and "Ship it, if 90.0%" in verdict and "Format accounts for 16%" in verdict
    assert page.locator("#curves svg").count() == 6 and page.locator("#budget polyline").count() == 2
    assert all(line.bounding_box()["width"] > 100 for line in page.locator("polyline").all())
    assert page.locator("#curves svg").first.locator(".phase text").all_text_contents() == [
        "phase 1",
        "ramp",
        "phase 2",
    ]
    assert page.locator("#behaviour .bar b").all_inner_texts()[:2] == ["12%", "100%"]

    first = page.locator("article").first
    assert first.locator("pre").all_text_contents() == ["It is 1", HOSTILE + "\\boxed{1001}"]
    assert first.locator("mark").all_inner_texts() == ["\\boxed{1001}"] and page.locator("img").count() == 0
    page.click("#next")
    assert page.inner_text("#count") == "11 to 20 of 40" and "Say 1011" in first.inner_text()
    page.select_option("#outcome", "Wrong")
    assert page.locator(".question").all_inner_texts() == [f"Say {number}." for number in (1010, 1020, 1030, 1040)]
    page.select_option("#outcome", "Became wrong")
    assert page.inner_text("#count") == "1 to 1 of 1" and page.is_disabled("#next")
    page.fill("#search", "</SCRIPT>")
    assert page.inner_text("#count") == "None match"
    page.select_option("#outcome", "All")
    assert page.locator(".question").all_inner_texts() == ["Say 1001."]

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    light = page.evaluate(colour := "getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light


def test_several_runs_stand_on_one_page_whatever_each_has(train, opened):
    train("a"), train("b", seed=1), train("validated"), train("blind", **{"validation.every": 0})
    afcurl.evaluate("a", "test.csv", checkpoint=0), afcurl.evaluate("a", "test.csv")
    afcurl.evaluate("b", "test.csv", limit=30)
    with Path("blind/metrics.jsonl").open("a") as log:
        log.write('{"step": 5, "rew')
    page = opened("a", "b", "validated", "blind")
    verdicts = page.locator(".verdict").all_inner_texts()
    assert "on 40 problems of test.csv" in verdicts[0] and "on 30 problems of test.csv" in verdicts[1]
    assert "on 20 dev problems" in verdicts[2] and "No verdict" in verdicts[3]
    assert page.locator("#curves svg").nth(1).locator("polyline").count() == 4
    page.select_option("#set", "validated on dev")
    assert page.inner_text("#count") == "1 to 10 of 20"
    assert opened("blind").locator("svg").count() == 5


def test_ten_thousand_completions_put_one_page_of_them_in_the_document(train, opened):
    train("run")
    log = Path("run/validation.jsonl")
    records = [json.loads(line) for line in log.read_text().splitlines()]
    log.write_text("".join(json.dumps(r | {"completions": r["completions"] * 250}) + "\n" for r in records))
    page = opened("run")
    assert page.inner_text("#count") == "1 to 10 of 5000" and page.locator("article").count() == 10


def test_a_mistake_is_named_and_no_other_file_is_replaced(train, cli):
    train("run")
    assert "not a run's folder" in cli("report", ".", code=2).stderr
    assert "is not a report" in cli("report", "run", "--out", "test.csv", code=2).stderr
    for _ in range(2):
        assert "new/page.html" in cli("report", "run", "--out", "new/page.html").stdout


@pytest.mark.parametrize("values", [[0], [0.0, 1.0], [-0.3, 1.3], [0.004], [7, 512], [-2, -1]])
def test_every_point_lies_between_a_charts_axes(values):
    chart = LineChart("", "", [Series("", "", list(enumerate(values, 1)))])
    assert all(42 <= x <= 326 and 26 <= y <= 160 for x, y in chart.placed(chart.series[0].points))
    assert 2 <= len(chart.y_ticks()) <= 7


def test_a_reward_without_golds_gets_its_verdict_terms_and_filters(model_folder, monkeypatch, opened):
    reply_with(monkeypatch, unboxed, lambda number: boxed(number) * (number % 10 != 0))
    rows = [{"prompt": f"Say {number}."} for number in range(1001, 1041)]
    reward = {"<img src=x>": lambda completion, row: len(completion) - 20}
    afcurl.train(model=model_folder, data=rows, reward=reward, steps=2, settings={"baseline.kind": "none"})
    afcurl.evaluate("run", rows, reward=reward, checkpoint="last")
    page = opened("run")
    assert "Reward is " in page.inner_text(".verdict")
    assert "Term <img src=x> in validation" in page.inner_text("#curves") and page.locator("img").count() == 0
    assert "ccuracy" not in page.inner_text("body") and "Gold" not in page.inner_text("body")
    assert "After: reward -8, <img src=x> -8" in page.locator("article").first.inner_text()
    page.select_option("#outcome", "Reward fell")
    assert page.inner_text("#count") == "1 to 4 of 4"
