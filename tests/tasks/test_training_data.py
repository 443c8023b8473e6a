"""What a run makes of data that is easily trained on wrongly."""

import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import folders
import pytest
import tiny
from places import DATA
from setups import setup_of

import afcurl
from afcurl import AfcurlError
from afcurl.problems import reader
from afcurl.problems.order import balanced_batch_at
from afcurl.runs.folder import RunFolder

TRAINING = DATA / "faults" / "training"
QUICK = {"runtime.dtype": "float32", "validation.problems": 4}


def table(name, target, **settings):
    return setup_of("default", {"data": str(TRAINING / name), "columns.target": target, **settings})


def train(model, data, out="run", settings=None, **options):
    return afcurl.train(model=model, data=data, out=out, settings=QUICK | (settings or {}), **{"steps": 1} | options)


def test_equal_readings_are_evidence_and_no_duplicates():
    random = Random(0)
    readings = [(random.randint(18, 23), random.choice(["open", "shut"])) for _ in range(5000)]
    lines = (
        f"{1_700_000_000 + 60 * n},{t},{door},{'heat' if t < 20 else 'off'}\n" for n, (t, door) in enumerate(readings)
    )
    Path("log.csv").write_text("Time,Temp,Door,Action\n" + "".join(lines))
    splits = table(Path("log.csv").resolve(), "Action").splits
    assert (len(splits.train), len(splits.dev), splits.left_out.total()) == (4000, 200, 800)
    assert len(table("log-tiny.csv", "Action").splits.train) == 16
    others = {name: str(TRAINING / "repeats-test.csv") for name in ("dev", "test")}
    assert len(table("repeats.csv", "Passed", **others).splits.train) == 2000


def test_a_row_that_a_test_table_repeats_in_every_cell_is_left_out():
    Path("test.csv").write_text("\n".join((TRAINING / "init-a.csv").read_text().splitlines()[:11]))
    assert table("init-a.csv", "Vent", test="test.csv").splits.left_out == {"are also in the test set test.csv": 10}


@pytest.mark.parametrize(("name", "target"), [("one-outlier", "State"), ("sentinel", "State"), ("skewed", "Verdict")])
@pytest.mark.parametrize("noise", [False, True])
def test_rounding_keeps_the_digits_that_decide(name, target, noise):
    header, *lines = (TRAINING / f"rounding-{name}.csv").read_text().splitlines()
    if noise:
        header, lines = f"{header},Noise", [f"{line},{n * 37 % 101}" for n, line in enumerate(lines)]
    Path("a.csv").write_text("\n".join([header, *lines]))
    golds = defaultdict(Counter)
    for problem in afcurl.data("a.csv", target=target).problems:
        golds[problem.prompt.partition(", Noise")[0]][problem.answer] += 1
    learnable = sum(max(counts.values()) for counts in golds.values()) / len(lines)
    assert learnable >= (0.9 if noise else 0.995)


@pytest.mark.parametrize("rule", ["larger", "threshold", "skewed"])
def test_rounding_keeps_them_where_other_columns_make_every_row_unique(rule):
    random, rows = Random(0), []
    for number in range(500):
        a = {"larger": round(random.uniform(100, 900), 2), "skewed": round(random.lognormvariate(-3, 3), 5)}.get(rule)
        a = a or (-999 if number % 7 == 0 else round(random.random(), 3))
        near = round(a + random.choice([-1, 1]) * random.uniform(0.01, 0.4), 2)
        b = near if rule == "larger" else random.randrange(999)
        is_high = a > {"larger": b, "threshold": 0.3, "skewed": 0.01}[rule]
        rows.append({"a": a, "b": b, "noise": random.randrange(10**6), "y": "high" if is_high else "low"})
    problems = afcurl.data(rows, target="y").problems
    shown = [[float(part.split()[1]) for part in problem.prompt.split(", ")] for problem in problems]
    said = ["high" if a > {"larger": b, "threshold": 0.3, "skewed": 0.01}[rule] else "low" for a, b, _ in shown]
    assert sum(word == problem.answer for word, problem in zip(said, problems, strict=True)) >= 490


@pytest.mark.parametrize("nothing", ["", "$0.00", "0%", "-999"])
def test_a_leak_is_found_however_nothing_is_written(nothing):
    rows = [
        {"age": n * 7 % 50, "fee": nothing if n % 2 or n < 6 else n * 37 % 997, "y": "ab"[n % 2]} for n in range(200)
    ]
    assert afcurl.data(rows, target="y").leaks == ("fee",)


def test_a_label_with_too_few_rows_is_reported_and_never_oversampled(caplog):
    setup = table("typo.csv", "Vent")
    groups = setup.task.kind.balanced_groups(setup.splits.train)
    met = Counter(one.answer for step in range(1, 51) for one in balanced_batch_at(step, groups, 8, 0))
    assert met["opne"] <= 2 and met["close"] == 200 and "Is it a misspelling of 'open'?" in caplog.text


def test_regression_is_refused_and_ratings_stay_labels():
    with pytest.raises(AfcurlError, match="afcurl does no regression"):
        table("prices.csv", "Price")
    for golds in (
        [n / 7 for n in range(60)],
        [f"${100 + n % 30}" for n in range(90)],
        [*range(101)] * 4,
        [*range(100, 170), *["POA"] * 10],
    ):
        with pytest.raises(AfcurlError, match="afcurl does no regression"):
            afcurl.data([{"size": n % 9, "cost": gold} for n, gold in enumerate(golds)], target="cost")
    assert len(afcurl.data([{"size": n % 9, "stars": n % 5 + 1} for n in range(40)], target="stars").labels) == 5


def test_the_limits_fit_the_datas_tokens(model_folder):
    setup = setup_of("default", {"data": str(TRAINING / "json-digits.jsonl"), "model": model_folder})
    longest = max(len(tiny.tokenizer().encode(problem.answer)) for problem in setup.sets[0].problems)
    assert longest < setup.config.sampling.max_new_tokens < 2 * longest
    train(model_folder, TRAINING / "long-label.csv")
    assert json.loads(Path("run/run.json").read_text())["rows"]["left_out"] == {}
    with pytest.raises(AfcurlError, match="Every row of complaint is too long"):
        train(model_folder, TRAINING / "long-label.csv", "short", {"prompt.max_tokens": 200})


@pytest.mark.parametrize(("name", "leaks"), [("leak-column.csv", "Refund,Cause"), ("leak-numeric.csv", "Refund")])
def test_a_column_that_is_empty_for_one_label_stops_the_run_until_it_is_kept_or_dropped(name, leaks):
    with pytest.raises(AfcurlError, match=f"columns.drop={leaks}'.*columns.keep={leaks}'"):
        table(name, "Churn")
    assert "Refund" in table(name, "Churn", **{"columns.keep": leaks.split(",")}).task.reader.template
    assert table(name, "Churn", **{"columns.drop": leaks.split(",")}).task.reader.template == "Age {Age}"


def test_the_marker_that_the_questions_ask_for_is_used_or_the_conflict_is_refused():
    data = {"data": str(TRAINING / "asks-other-marker.jsonl")}
    region = setup_of("default", data).config.region
    assert (region.kind, region.delimiter) == ("delimiter", "Answer:")
    with pytest.raises(AfcurlError, match="The questions ask for the answer as 'Answer: "):
        setup_of("paper", data)


def test_saved_validations_are_scored_again_by_a_mended_reward(model_folder):
    settings = {"reward.function": "mine.py:score", "sampling.max_new_tokens": 6, "validation.every": 1}
    for version, steps in (("before", 1), ("mended", 2)):
        shutil.copy(TRAINING / f"reward-{version}.py", "mine.py")
        train(model_folder, TRAINING / "reward-rows.jsonl", settings=settings, steps=steps)
    for line in folders.lines("run/validation.jsonl"):
        expected = [1 / (1 + len(one["completion"])) for one in line["completions"]]
        assert line["score"]["value"] == line["reward"] == pytest.approx(sum(expected) / len(expected))


def test_more_rows_under_the_same_out_are_called_a_change_of_data(model_folder):
    train(model_folder, folders.pumps())
    for row in ("Pump 11?,heat\n", "Pump 11?,stop\n"):
        Path("a.csv").write_text(Path(folders.pumps()).read_text() + row)
        with pytest.raises(AfcurlError, match=r"the problems in its data have changed.*--init run"):
            train(model_folder, "a.csv")


def test_a_dropped_column_is_not_stored(model_folder):
    rows = [{"load": n % 7, "name": f"Secret {n}", "y": "ab"[n % 2]} for n in range(20)]
    train(model_folder, rows, settings={"columns.drop": "name"}, target="y")
    assert not any(b"Secret" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert afcurl.train("run/config.toml", steps=2).steps == 2


def test_a_huge_file_is_sampled_without_losing_a_rare_label(monkeypatch):
    monkeypatch.setattr(reader, "MOST_TRAINED", 500)
    Path("a.csv").write_text(
        "text,label\n" + "".join(f"row {n},{'rare' if n % 500 == 7 else 'ok'}\n" for n in range(5000))
    )
    setup = setup_of("default", {"data": "a.csv"})
    assert setup.sets[0].labels["rare"] == 10 and len(setup.sets[0].problems) < 800
    assert setup.task.kind.counts == {"ok": 4990, "rare": 10} and setup.splits.read == 5000


class TestGoingOnFromARun:
    @pytest.fixture
    def parent(self, model_folder):
        return train(shutil.copytree(model_folder, "model"), TRAINING / "init-a.csv", "parent", target="Vent")

    def test_its_template_is_inherited_and_its_rows_count_as_seen(self, parent):
        train(None, TRAINING / "init-swapped-columns.csv", settings={"replay": False}, target="Vent", init=parent)
        assert RunFolder(Path("run")).task().reader.template == "T {T}, H {H}"
        (result,) = afcurl.evaluate("run", TRAINING / "init-a.csv", limit=20, base=False)
        assert result["trained_on"] >= 19

    def test_its_target_is_inherited_and_its_rows_are_accounted_for(self, parent):
        train(None, TRAINING / "init-swapped-columns.csv", init=parent)
        rows = json.loads(Path("run/run.json").read_text())["rows"]
        assert rows["read"] == 1100 == rows["trained"] + rows["validated"] + sum(rows["left_out"].values())
        assert sum(RunFolder(Path("run")).task().kind.prior().values()) == rows["trained"]

    def test_the_new_files_own_gaps_and_decimal_mark_are_stored(self, parent):
        lines = (f"{n},5;{n + 30 if n % 3 else ''};{'open' if n % 2 else 'close'}\n" for n in range(30))
        Path("a.csv").write_text("T;H;Vent\n" + "".join(lines))
        train(None, "a.csv", init=parent)
        reader = RunFolder(Path("run")).task().reader
        assert reader.decimal == "," and reader.cells["h"].has_gaps and not reader.cells["t"].has_gaps

    def test_another_target_or_kind_takes_none_of_its_labels_columns_or_marker(self, parent):
        train(None, [{"T": n % 9, "Size": ["big", "small"][n % 2]} for n in range(20)], target="Size", init=parent)
        assert RunFolder(Path("run")).task().kind.choices == ("big", "small")
        calls = [{"text": f"Dim {n}", "tools": [{"name": "dim"}], "label": {"to": n}} for n in range(9)]
        train(None, calls, "calls", {"columns.target": ""}, init=parent)
        train(None, folders.pumps(), "labels", init="calls")
        first = [folders.lines(f"{run}/rollouts.jsonl")[0]["completion"][:3] for run in ("calls", "labels")]
        reader = RunFolder(Path("labels")).task().reader
        assert first == ['{"t', "\\bo"] and (reader.template, reader.tools) == ("{question}", "")

    def test_a_template_that_rounds_the_new_rule_away_is_refused(self, model_folder):
        train(model_folder, [{"v": n / 10, "y": "ab"[n > 20]} for n in range(40)], "parent", target="y")
        with pytest.raises(AfcurlError, match="rounds away what decides the label"):
            train(None, [{"v": 1 + n / 1000, "y": "ab"[n > 20]} for n in range(40)], init="parent")

    def test_changed_base_weights_are_refused(self, parent):
        tiny.save("model", tiny.model(spread=0.3))
        with pytest.raises(AfcurlError, match="are not those that parent was trained on"):
            train(None, TRAINING / "init-a.csv", target="Vent", init=parent)

    def test_its_rows_are_mixed_in_with_a_new_labels_and_its_dev_rows_are_validated(self, parent):
        rows = [{"T": 50 + n, "H": 30 + n % 7, "Vent": "alarm"} for n in range(40)]
        train(None, rows, target="Vent", init=parent, steps=3)
        taught = Counter(line["answer"] for line in folders.lines("run/rollouts.jsonl"))
        assert taught == {"alarm": 8, "open": 8, "close": 8}
        asked = [
            {one["prompt"] for one in line["completions"]}
            for line in (parent.after, *folders.lines("run/validation.jsonl"))
        ]
        assert asked[0] < asked[-1]
        shutil.rmtree("parent")
        assert afcurl.train(out="run", steps=4).steps == 4

    @pytest.mark.parametrize("beginning", ["pissa", "pissa_niter_4", "olora"])
    def test_an_adapter_that_changed_its_base_is_refused(self, parent, beginning):
        path = Path(shutil.copytree(parent.adapter, "adapter"), "adapter_config.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"init_lora_weights": beginning}))
        with pytest.raises(AfcurlError, match=f"has init_lora_weights={beginning}"):
            train(None, folders.pumps(), init="adapter")

    def test_an_adapters_own_chat_template_is_used_and_exported(self, parent):
        template = tiny.CHATML.replace("{{ m.content }}", "Hear: {{ m.content }}")
        Path(shutil.copytree(parent.adapter, "adapter"), "chat_template.jinja").write_text(template)
        train(None, folders.pumps(), init="adapter")
        for kind in ("adapter", "merged"):
            assert "Hear: " in (afcurl.export("run", format=kind, out=f"as-{kind}") / "chat_template.jinja").read_text()
