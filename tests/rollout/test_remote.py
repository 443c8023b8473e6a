"""`eval` on an OpenAI-compatible server, which the test plays."""

import socket
import time
from pathlib import Path

import pytest
from pretend import boxed, questions, unboxed
from served import number_in, saying

import afcurl
from afcurl.core.errors import AfcurlError

KEY = "sk-very-secret"


def evaluate(address, count=1, k=1, **runtime):
    settings = {"grader.kind": "number", **{f"runtime.{key}": value for key, value in runtime.items()}}
    return afcurl.evaluate(address, questions("q.csv", range(2, 2 + count)), k=k, settings=settings)[0]


def test_it_gets_the_recipes_prompt_and_sampling_and_the_same_grader(server):
    result = evaluate(server.url.removesuffix("/v1"), 20, k=2)
    assert (result["accuracy"], result["boxed_rate"], result["mean_tokens"]) == (0.9, 1, 40)
    assert (result["accuracy_by_budget"]["32"], result["accuracy_by_budget"]["64"]) == (0, 0.9)
    sent = {"path": "/v1/chat/completions", "model": "m", "temperature": 0.7, "top_p": 0.9, "top_k": 0, "key": None}
    assert all(sent.items() <= request.items() for request in server.requests)
    assert "\\boxed{}" in server.requests[0]["messages"][0]["content"]
    assert len({request["seed"] for request in server.requests}) == 40


@pytest.mark.parametrize("echoes", [False, True])
def test_an_unmarked_completion_is_read_leniently_and_continued(server, echoes):
    def reply(body):
        if len(body["messages"]) == 2:
            return saying(unboxed(number_in(body)))
        start = body["messages"][2]["content"]
        assert start.endswith("\n\nThe final answer is \\boxed{") and body["temperature"] == 0
        return saying((" ".join(start.split()) if echoes else "") + f"{number_in(body) * (number_in(body) % 2)}}}")

    server.reply = reply
    result = evaluate(server.url, 16)
    assert [result[name] for name in ("accuracy", "lenient_accuracy", "forced_accuracy")] == [2 / 16, 4 / 16, 10 / 16]


def test_thinking_that_the_server_split_off_is_put_back(server, caplog):
    server.reply = lambda body: saying("\\boxed{2}", reasoning_content="Hmm.")
    assert evaluate(server.url)["mean_think_chars"] == 4
    server.reply = lambda body: (400, "no prefill") if body["messages"][2:] else saying(None, "length", reasoning="Hm")
    result = evaluate(server.url)
    assert (result["mean_think_chars"], result["finished_rate"], result["forced_accuracy"]) == (2, 0, 0)
    turn = server.requests[-2]["messages"][2]
    assert (turn["reasoning_content"], turn["content"]) == ("Hm", "The final answer is \\boxed{")
    assert "will not continue a reply" in caplog.text


@pytest.mark.parametrize("tells", ["its template", "another reply", "nothing"])
def test_a_thought_that_the_template_opened_is_closed_before_an_answer_is_forced(server, tells):
    server.template = (200, {"prompt": "<|assistant|><think>\n"}) if tells == "its template" else (404, "")
    first = saying("Easy.</think>" + boxed(2) if tells == "another reply" else boxed(2))
    server.reply = lambda body: first if number_in(body) == 2 else saying("Let me", "length")
    evaluate(server.url, 2)
    assert server.requests[-1]["messages"][2].get("reasoning_content") == (None if tells == "nothing" else "Let me")


@pytest.mark.parametrize(
    ("refuses", "top_k"), [(lambda body: body["top_k"] == 0, -1), (lambda body: "min_p" in body, None)]
)
def test_settings_that_a_server_refuses_are_left_out(server, refuses, top_k, caplog):
    server.reply = lambda body: (400, "no such top_k") if refuses(body) else saying(boxed(2))
    assert evaluate(server.url, 8)["accuracy"] == 1 / 8
    assert server.requests[-1].get("top_k") == top_k and ("its own apply" in caplog.text) == (top_k is None)


@pytest.mark.parametrize("status", [400, 500])
def test_a_fault_with_one_problem_names_it_and_one_in_forcing_ends_nothing(server, status, caplog):
    def failing(turns):
        def reply(body):
            if "Say 3" in body["messages"][1]["content"] and len(body["messages"]) == turns:
                return status, "too long"
            return saying("4}" if body["messages"][2:] else "Hmm")

        return reply

    server.reply = failing(2)
    with pytest.raises(AfcurlError, match=r"(?s)the problem at q\.csv, line 3.*too long"):
        evaluate(server.url, 3)
    server.reply = failing(3)
    assert evaluate(server.url, 3)["forced_accuracy"] == 1 / 3 and "forced at q.csv, line 3" in caplog.text


@pytest.mark.parametrize("usage", [{}, {"usage": None}, {"usage": {"completion_tokens": float("inf")}}])
def test_a_reply_may_lack_its_usage_or_its_content_and_hold_half_a_character(server, usage, caplog):
    def reply(body):
        message = {"content": "\ud83d" + boxed(2)} if number_in(body) == 2 else {}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}], **usage}

    server.reply = reply
    assert evaluate(server.url, 2)["accuracy"] == 0.5 and "does not count a reply's tokens" in caplog.text


def test_passing_faults_are_retried_after_growing_pauses(server):
    replies = iter([(503, "loading"), (500, "oops"), (503, "busy", [("Retry-After", "9999")]), saying(boxed(2))])
    server.reply = lambda body: next(replies)
    assert evaluate(server.url)["accuracy"] == 1 and server.pauses == [0.5, 1, 30]


def test_retries_end_and_the_same_command_resumes_but_never_reuses_a_finished_result(server):
    working, server.reply = server.reply, lambda body: (503, "down") if number_in(body) > 6 else working(body)
    with pytest.raises(AfcurlError, match="failed 3 times, last with: HTTP 503"):
        evaluate(server.url, 6, retries=2, requests=1)
    server.reply, server.requests = working, []
    assert evaluate(server.url, 6)["accuracy"] == 1 and len(server.requests) == 1
    server.reply = lambda body: saying("\\boxed{0}")  # another file is served now
    results = afcurl.evaluate(server.url, ["q.csv", questions("new.csv", [3])], settings={"grader.kind": "number"})
    assert [result["accuracy"] for result in results] == [0, 0]


@pytest.mark.parametrize(
    "reply",
    [lambda body: time.sleep(2) or saying("late"), lambda body: (*saying("slow"), (), 0.05)],
    ids=["silent", "trickling"],
)
def test_a_slow_server_meets_the_timeout(server, reply):
    server.reply = reply
    with pytest.raises(AfcurlError, match=r"failed 2 times.*no answer within runtime\.timeout_seconds"):
        evaluate(server.url, timeout_seconds=0.5, retries=1)


def test_the_key_is_sent_and_never_written_down(server, monkeypatch, cli):
    monkeypatch.setenv("AFCURL_API_KEY", KEY + "\n")
    shown = cli("eval", server.url, "--data", questions("q.csv", [2]))
    assert server.requests[0]["key"] == f"Bearer {KEY}"
    server.reply = lambda body: (401, {"error": f"Bad key {KEY}"})
    refusal = cli("eval", server.url, "--data", "q.csv", code=2).stderr
    assert "HTTP 401" in refusal and "AFCURL_API_KEY" in refusal and len(server.requests) == 2
    in_address = cli("eval", server.url.replace("//", f"//me:{KEY}@"), "--data", "q.csv", code=2).stderr
    written = "".join(path.read_text() for path in Path().rglob("*") if path.is_file())
    assert server.url in written and KEY not in written + shown.output + refusal + in_address


def test_a_model_is_named_where_there_are_several(server):
    server.listing = 200, {"data": [{"id": "a:1"}, {"id": "b/c"}]}
    with pytest.raises(AfcurlError, match="It serves: a:1, b/c"):
        evaluate(server.url)
    assert evaluate(server.url + "/chat/completions#b/c")["problems"] == 1 and server.requests[0]["model"] == "b/c"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, {"choices": []}), "not an OpenAI-compatible endpoint"),
        ((200, "<html>"), "not an OpenAI-compatible endpoint"),
        ((307, "", [("Location", "/elsewhere")]), "HTTP 307"),
        ((404, "no such model"), "ends in /v1"),
        ((200, "x" * 17_000_000), "over 16 MB"),
        ((200, b"[" * 100_000), "not an OpenAI-compatible endpoint"),
    ],
    ids=["empty", "text", "redirect", "missing", "huge", "nested"],
)
def test_other_answers_are_named_and_not_retried(server, reply, message):
    server.reply = lambda body: reply
    with pytest.raises(AfcurlError, match=message):
        evaluate(server.url)
    assert len(server.requests) == 1


def test_a_server_that_is_not_running_is_named(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(AfcurlError, match="Check that the server is running"):
            evaluate(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
    assert not Path("afcurl-eval").exists()


def test_a_model_that_is_named_needs_no_listing(server):
    server.listing = 403, "This key may not list models."
    assert evaluate(server.url + "#m")["accuracy"] == 1


@pytest.mark.parametrize(
    "refused",
    [["max_tokens"], ["max_tokens", "top_k"], ["max_tokens", "top_k", "temperature", "top_p"], ["top_k", "seed"]],
    ids=" ".join,
)
def test_a_hosted_server_gets_the_settings_that_it_takes_and_always_a_limit(server, refused, caplog):
    server.reply = lambda body: (400, "Unsupported parameter") if body.keys() & refused else saying(boxed(2))
    assert evaluate(server.url, 8)["accuracy"] == 1 / 8
    sent = server.requests[-1]
    assert {"top_k", "temperature", "top_p", "seed"} - sent.keys() == set(refused) - {"max_tokens"}
    assert sent["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] > 16
    assert ("takes no temperature" in caplog.text) == ("temperature" in refused)


@pytest.mark.parametrize("asked", [None, "0", "60", "1.5", "Wed, 21 Oct 2099 07:28:00 GMT"])
def test_a_rate_limit_is_waited_out(server, asked):
    limited = 429, "slow down", [("Retry-After", asked)] if asked else []
    server.reply = lambda body: limited if sum(server.pauses) < 120 else saying(boxed(2))
    assert evaluate(server.url, retries=0)["accuracy"] == 1
    assert asked != "60" or server.pauses == [60, 60]


def test_a_rate_limit_that_lasts_ends_the_command_and_spent_credit_does_at_once(server):
    server.reply = lambda body: (429, {"error": {"code": "insufficient_quota"}})
    with pytest.raises(AfcurlError, match="insufficient_quota"):
        evaluate(server.url)
    assert not server.pauses
    server.reply = lambda body: (429, "slow down")
    with pytest.raises(AfcurlError, match="still limits requests"):
        evaluate(server.url)


def test_an_aborted_reply_is_not_graded(server):
    replies = iter([saying("The", "abort"), saying(boxed(2))])
    server.reply = lambda body: next(replies)
    assert evaluate(server.url)["accuracy"] == 1


@pytest.mark.parametrize("splits", [True, False])
def test_ollama_gets_a_thought_back_where_its_template_reads_it(server, splits):
    def reply(body):
        status, content = saying("", "length", reasoning="Hm") if splits else saying("<think>Hm", "length")
        return status, content | {"system_fingerprint": "fp_ollama"}

    server.reply = reply
    evaluate(server.url)
    turn = server.requests[-1]["messages"][2]
    assert turn["reasoning"] == "Hm" if splits else turn["content"].startswith("<think>Hm")
    assert turn["content"].endswith("\\boxed{")
