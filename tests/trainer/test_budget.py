"""A run with a budget: the survey, the model's own solutions, the reward at the budget, and the verdict."""

import json
import logging
import re
from pathlib import Path

import pytest
import tiny
from folders import lines, outcome, pumps
from pretend import questions, reply_to_prompts
from scripted import sampler_for
from served import number_in, saying

import afcurl
from afcurl.core.types import Problem
from afcurl.progress import Progress
from afcurl.rollout import model as loaded
from afcurl.runs.folder import RunFolder
from afcurl.trainer.survey import TERSE_PROMPTS

BUDGET = 40
SETTINGS = {"runtime.dtype": "float32", "validation.problems": 8, "teach.steps": 2, "budget.room": 200}
RAMBLE = "Let me think. " * 8


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    """Its template has no switch for thinking."""
    return tiny.save(tmp_path_factory.mktemp("model"), template=tiny.CHATML.replace("<think></think>", ""))


def worked(number):
    return f"{number - 1} + 1 = {number}\n\\boxed{{{number}}}"


def untrained(prompt, number):
    """Asked for calculations, it solves the even numbers. As usual, it solves all, but only after the budget."""
    if "only the calculations" in prompt:
        return worked(number if number % 2 == 0 else 2)
    if "few short steps" in prompt:
        return RAMBLE + worked(number)
    return "\\boxed{1}"


def learned(_, number):
    return worked(number)


def replying(monkeypatch, base=untrained, trained=learned):
    return reply_to_prompts(monkeypatch, base, trained)


def train(model, out="run", budget=BUDGET, progress=False, data=None, **settings):
    data = data or questions("a.csv", range(100, 160))
    return afcurl.train(
        model=model, data=data, budget=budget, out=out, steps=3, settings=SETTINGS | settings, progress=progress
    )


def survey(run="run"):
    return json.loads(Path(run, "survey", "survey.json").read_text())


def system_of(run="run"):
    return RunFolder(Path(run)).config().prompt.system


def test_the_best_way_becomes_the_runs_prompt_and_its_first_validation(model_folder, monkeypatch):
    asked = replying(monkeypatch)
    train(model_folder, **{"budget.tries": 0})
    control, *others = survey()["within_budget"]
    assert control["way"]["name"] == "for the calculations alone" and len(others) == 3
    assert system_of() == TERSE_PROMPTS["for the calculations alone"]
    first, even = lines("run/validation.jsonl")[0], [int(row["answer"]) % 2 == 0 for row in lines("run/dev.jsonl")]
    assert first["accuracy"] == control["accuracy"] == sum(even) / 8 > 0
    assert first["max_new_tokens"] == BUDGET
    assert survey()["unlimited"]["accuracy"] == 1 and survey()["unlimited"]["mean_tokens"] > BUDGET
    # Once for the survey, and once for the last validation.
    dev_prompt = lines("run/dev.jsonl")[0]["prompt"]
    prompts = [tiny.tokenizer().decode(request.prompt) for request in asked]
    assert sum(dev_prompt in prompt and "only the calculations" in prompt for prompt in prompts) == 2


def test_a_way_is_judged_with_its_format_forgiven(model_folder, monkeypatch):
    def unmarked(prompt, number):
        return f"It is {number}" if "single sentence" in prompt else untrained(prompt, number)

    replying(monkeypatch, unmarked)
    train(model_folder)
    control = survey()["within_budget"][0]
    assert (control["way"]["name"], control["accuracy"], control["forgiven_accuracy"]) == ("for one sentence", 0, 1)


def test_thinking_is_switched_off_where_the_template_allows(monkeypatch):
    replying(
        monkeypatch, lambda prompt, number: untrained(prompt, number) if "<think></think>" in prompt else RAMBLE * 9
    )
    train(tiny.save("model", template=tiny.CHATML))
    ways = {finding["way"]["name"]: finding["way"]["template_args"] for finding in survey()["within_budget"]}
    assert len(ways) == 5 and ways.pop("as usual") == survey()["unlimited"]["way"]["template_args"] == {}
    assert all(arguments == {"enable_thinking": False} for arguments in ways.values())
    merged = afcurl.export("run", format="merged", out="merged")
    assert "{% set enable_thinking = false %}" in (merged / "chat_template.jinja").read_text()
    assert json.loads((merged / "generation_config.json").read_text())["max_new_tokens"] == BUDGET


def test_a_prompt_of_the_users_is_kept_and_that_is_said(model_folder, monkeypatch, caplog):
    replying(monkeypatch)
    caplog.set_level(logging.INFO)
    train(model_folder, progress=Progress(), **{"prompt.system": "In a few short steps, {marker}."})
    assert system_of() == "In a few short steps, {marker}." and len(survey()["within_budget"]) == 1
    assert "no terser prompt was tried" in caplog.text


def test_only_unsolved_rows_get_more_room_and_their_solutions_are_cut_to_fit(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, **{"teacher.keep": "prose", "teach.steps": 7, "validation.ship_best": False})
    training = {row["prompt"]: int(row["answer"]) for row in lines("run/training.jsonl")}
    draws = [{line["question"] for line in lines("run/teacher.jsonl") if line["draw"] == n} for n in range(3)]
    assert draws == [set(training), {prompt for prompt, number in training.items() if number % 2}, set()]
    taught = {line["prompt"]: line["completion"] for line in lines("run/rollouts.jsonl") if line.get("taught")}
    assert {training[prompt] % 2 for prompt in taught} == {0, 1}
    assert all(completion == worked(training[prompt]) for prompt, completion in taught.items())


@pytest.mark.parametrize(
    ("large", "settings", "rate"), [(10**9, {}, 1e-3), (1, {}, 4e-4), (1, {"teach.lr": 0.01}, 0.01)]
)
def test_a_large_model_is_taught_at_a_lower_rate_unless_told(model_folder, monkeypatch, large, settings, rate):
    monkeypatch.setattr("afcurl.trainer.budget._LARGE_MODEL", large)
    replying(monkeypatch)
    train(model_folder, **settings)
    assert RunFolder(Path("run")).config().teach.lr == rate


def always(reply):
    return lambda *_: reply


@pytest.mark.parametrize(
    ("base", "settings", "budget", "why"),
    [
        (lambda _, number: "So. " * 9 + worked(number), {}, 64, "most of the model's terse replies end"),
        (always("\\boxed{1}"), {}, 32, "to hold the longest answer"),
        (always(RAMBLE * 9), {}, 256, "the token limit"),
        (untrained, {"sampling.max_new_tokens": 50}, 50, "the token limit"),
        (untrained, {"prompt.system": "In a few short steps, {marker}."}, 144, "terse replies end"),
    ],
)
def test_answers_alone_get_a_budget_that_is_stated(model_folder, monkeypatch, caplog, base, settings, budget, why):
    replying(monkeypatch, base)
    caplog.set_level(logging.INFO)
    train(model_folder, budget=None, progress=Progress(), **settings)
    config = RunFolder(Path("run")).config()
    assert re.search(f"Budget: {budget} tokens, .*{why}", caplog.text)
    assert config.budget.tokens == config.sampling.max_new_tokens == budget


def test_a_picked_budget_gives_the_same_run_as_a_typed_one(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, budget=None)
    train(model_folder, out="typed/run", budget=RunFolder(Path("run")).config().budget.tokens)
    assert any(line.get("taught") for line in lines("run/rollouts.jsonl"))
    assert outcome("typed/run").items() <= outcome("run").items()


@pytest.mark.parametrize("budget", [None, BUDGET])
def test_a_model_cannot_be_cut_down_and_that_is_said_before_the_survey(model_folder, monkeypatch, budget):
    asked = replying(monkeypatch)
    with pytest.raises(afcurl.AfcurlError, match="has to be taught anew"):
        train(model_folder, budget=budget, **{"size.layers": 1})
    assert not asked


def test_without_teaching_no_budget_is_picked(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, budget=None, **{"teach.enabled": False})
    assert RunFolder(Path("run")).config().budget.tokens == 0 and not Path("run/survey").exists()


def test_the_files_own_solutions_are_taught_where_they_fit(model_folder, monkeypatch):
    replying(monkeypatch)
    solutions = {0: "{below} + 1 = {n}", 1: RAMBLE + "So {below} + 1 = {n}.", 2: RAMBLE + "So it is {n}."}
    rows = [
        {"question": f"Say {n}.", "answer": n, "solution": solutions[n % 3].format(n=n, below=n - 1)}
        for n in range(100, 124)
    ]
    train(model_folder, data=rows)
    assert not Path("run/teacher.jsonl").exists()
    taught = {int(line["answer"]): line["completion"] for line in lines("run/rollouts.jsonl") if line.get("taught")}
    assert {number % 3 for number in taught} == {0, 1}
    assert all(completion == worked(number) for number, completion in taught.items())


def test_a_model_that_solves_nothing_is_only_rewarded(model_folder, monkeypatch, caplog):
    replying(monkeypatch, lambda *_: "\\boxed{1}")
    train(model_folder)
    assert "No right solution with working fits the budget of 40" in caplog.text
    assert {line["stage"] for line in lines("run/metrics.jsonl")} == {"reward"}
    assert len(lines("run/rollouts.jsonl")) == 3 * 8 * 4
    assert train(model_folder).steps == 3


@pytest.mark.parametrize("after", [3, 20, 45, 100])
def test_a_stop_in_the_survey_or_the_writing_loses_nothing(model_folder, monkeypatch, after):
    class Stopping(Progress):
        units = 0

        def advance(self, label, figures=None):
            self.units += 1
            if self.units == after:
                raise KeyboardInterrupt

    replying(monkeypatch)
    train(model_folder, "apart/unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(model_folder, progress=Stopping())
    assert not Path("run/config.toml").exists()
    train(model_folder)
    assert outcome("run") == outcome("apart/unbroken")


def test_a_run_resumes_and_repeats_without_its_option_and_refuses_another_budget(model_folder, monkeypatch):
    asked = replying(monkeypatch)
    train(model_folder)
    asked.clear()
    assert afcurl.train(out="run", progress=False).steps == 3 and not asked
    afcurl.train("run/config.toml", out="again", progress=False)
    assert Path("again/rollouts.jsonl").read_text() == Path("run/rollouts.jsonl").read_text()
    with pytest.raises(afcurl.AfcurlError, match=r"budget\.tokens was 40 and is now 41"):
        train(model_folder, budget=41)


@pytest.mark.parametrize(
    ("budget", "settings", "cause"),
    [
        (3, {}, r"A budget of 3 tokens is too small: .* take \d+ tokens"),
        (0, {}, "cannot be 0"),
        (-5, {}, "cannot be -5"),
        (40, {"sampling.max_new_tokens": 64}, "Leave out --max-new-tokens 64"),
        (40, {"teach.thoughts": True}, "Choose one"),
    ],
)
def test_a_budget_that_cannot_work_is_refused_before_any_model_loads(
    model_folder, monkeypatch, budget, settings, cause
):
    monkeypatch.setattr(loaded, "make_decoder", None)
    with pytest.raises(afcurl.AfcurlError, match=cause):
        train(model_folder, budget=budget, **settings)
    assert not Path("run").exists()


def test_on_labels_a_budget_is_only_the_limit(model_folder):
    result = afcurl.train(model=model_folder, data=pumps(), budget=30, steps=1, progress=False)
    assert result.after["max_new_tokens"] == 30
    assert not Path("run/survey").exists() and not Path("run/teacher.jsonl").exists()


def test_if_nothing_beats_the_control_the_base_ships_with_its_prompt(model_folder, monkeypatch, caplog):
    def unmarked(prompt, number):
        return f"{number - 1} + 1 = {number}" if "single sentence" in prompt else "\\boxed{1}"

    replying(monkeypatch, unmarked, trained=lambda _, number: worked(number if number % 2 else 2))
    result = train(model_folder)
    assert result.before["accuracy"] == 0 < result.after["accuracy"] < 1
    assert result.adapter == Path("run/checkpoints/step-0")
    card = (afcurl.export("run", out="shipped") / "README.md").read_text()
    assert "No step of run beat its control" in caplog.text
    assert "This is the untrained model" in card and "Show the calculation in a single sentence" in card


def test_a_shipped_control_is_not_judged_against_itself_and_predicts_as_it_was_read(model_folder, monkeypatch):
    replying(monkeypatch, lambda _, number: f"{number - 1} + 1 = {number}", trained=lambda *_: worked(2))
    on_dev = train(model_folder).verdict
    test = questions("test.csv", range(200, 230))
    (result,) = afcurl.evaluate("run", test, progress=False)
    for text in (repr(on_dev), result["conclusion"]["text"]):
        assert text.startswith("No gain from training: this is the untrained model.")
        assert "With its format forgiven, it gets 100.0%." in text
        assert "differs" not in text and "less accurate" not in text
    rows = afcurl.predict("run", test, progress=False)
    assert [row["prediction"] for row in rows] == [str(row["answer"]) for row in rows]


def test_the_verdict_names_the_control_and_compares_with_no_limit(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder)
    (result,) = results = afcurl.evaluate("run", questions("test.csv", range(200, 300)), progress=False)
    assert (result["accuracy"], result["control"], result["control_asked"]) == (1, 0.5, "for the calculations alone")
    unlimited = result["unlimited"]
    assert (unlimited["problems"], unlimited["accuracy"], unlimited["lead"]) == (100, 1, 0)
    share = result["mean_tokens"] / unlimited["mean_tokens"]
    verdict = f"It is as accurate as the untrained model with no limit, in {share:.0%} of the tokens."
    assert share < 0.5 and verdict in repr(results)
    page = afcurl.report("run", out="report.html").read_text()
    assert verdict in page and "Untrained, for the answer alone" in page and "The control" in page
    assert verdict in (afcurl.export("run", out="shipped") / "README.md").read_text()


def test_too_few_problems_never_show_that_a_run_is_as_accurate(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder)
    results = afcurl.evaluate("run", questions("test.csv", range(200, 212)), progress=False)
    assert results[0]["unlimited"]["lead"] == 0 and "as accurate" not in repr(results)


def test_the_reward_ranks_working_that_fits_over_a_guess_and_over_a_cut_off_reply(model_folder):
    replies = {
        "right": ("3 + 4 = 7\n\\boxed{7}", "", 1.3),
        "guess": ("The answer is \\boxed{7}", "", 0.8),
        "cut right": (RAMBLE * 3, "7}", 0.5),
        "marked and cut": ("\\boxed{7}" + RAMBLE * 3, "8}", 0.5),
        "wrong": ("3 + 5 = 8\n\\boxed{8}", "", 0.3),
        "wrong guess": ("\\boxed{8}", "", 0.3),
        "cut wrong": (RAMBLE * 3, "8}", 0.0),
    }

    def script(prompt):
        reply, forced, _ = replies[re.search(r"Case (.+?)\?", prompt)[1]]
        return forced if prompt.endswith("{") else reply

    settings = {"budget.tokens": BUDGET, "sampling.max_new_tokens": BUDGET, "guide.steps": 0, "teach.what": "solutions"}
    stage = sampler_for(model_folder, "default", settings, script).stage
    rollouts = stage.rollouts(1, [Problem(f"Case {name}?", "7") for name in replies])
    assert [rollout.reward for rollout in rollouts] == pytest.approx([reward for *_, reward in replies.values()])
    assert all(rollout.completion is rollout.own for rollout in rollouts)


def test_a_teacher_writes_in_place_of_the_model(model_folder, monkeypatch, server):
    replying(monkeypatch)
    server.reply = lambda body: saying(RAMBLE + "So " + worked(number_in(body)))
    train(model_folder, **{"teacher.model": server.url, "teacher.keep": "prose"})
    assert {line["draw"] for line in lines("run/teacher.jsonl")} == {0}
    taught = [line for line in lines("run/rollouts.jsonl") if line.get("taught")]
    assert taught and all(line["completion"] == worked(int(line["answer"])) for line in taught)


def test_after_init_the_adapter_is_what_is_surveyed_and_what_writes(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, "first")
    train(model_folder, budget=30, data=questions("b.csv", range(300, 330)), init="first")
    (control,) = survey()["within_budget"]
    assert control["accuracy"] == 1 > survey("first")["within_budget"][0]["accuracy"]
    assert {line["draw"] for line in lines("run/teacher.jsonl")} == {0}


def test_without_validation_the_survey_asks_training_rows(model_folder, monkeypatch):
    replying(monkeypatch)
    assert train(model_folder, **{"validation.every": 0}).after is None
    assert survey()["within_budget"][0]["problems"] == 8
    assert "Untrained, as usual" in afcurl.report("run", out="report.html").read_text()


def test_a_shorter_budget_in_the_same_folder_is_surveyed_anew(model_folder, monkeypatch):
    class Stopping(Progress):
        def begin(self, label, total, done=0):
            if "solves rows" in label:
                raise KeyboardInterrupt

    replying(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(model_folder, budget=190, progress=Stopping())
    assert survey()["within_budget"][0]["way"]["name"] == "as usual"
    train(model_folder)
    assert survey()["within_budget"][0]["way"]["name"] == "for the calculations alone"
