from collections import Counter

import peft
import pytest
import tiny
import torch
from scipy.stats import chisquare
from transformers import TopPLogitsWarper

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Request
from afcurl.engine.choice import draw
from afcurl.engine.decoders import make_decoder
from afcurl.engine.engine import Engine
from afcurl.engine.fallback import GenerateDecoder
from afcurl.engine.runner import Runner
from afcurl.policy.model import Backend

LENGTHS = [3, 17, 1, 9, 30, 9, 4]


def tokens(sampler, requests):
    completions = dict(sampler.sample(requests))
    return [completions[index].tokens for index in range(len(requests))]


@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, *tiny.NEED_GENERATE])
def test_greedy_output_equals_generate(architecture, tmp_path, caplog):
    policy = tiny.policy(architecture)
    tiny.save_adapter(policy, tmp_path)
    plain = peft.PeftModel.from_pretrained(tiny.model(architecture), tmp_path)
    requests = [Request(prompt, 10 + 3 * number) for number, prompt in enumerate(tiny.prompts(LENGTHS))]

    def generated():
        outputs = [
            plain.generate(input_ids=torch.tensor([r.prompt]), max_new_tokens=r.max_new_tokens, do_sample=False)
            for r in requests
        ]
        return [tuple(out[0, len(r.prompt) :].tolist()) for out, r in zip(outputs, requests, strict=True)]

    expected = generated()
    with plain.disable_adapter():
        assert generated() != expected
    for slots, backend in [(1, Backend.COMPILED), (16, Backend.COMPILED), *((3, backend) for backend in Backend)]:
        sampler = make_decoder(tiny.policy(architecture, backend=backend), slots)
        assert isinstance(sampler, Engine if architecture in tiny.ARCHITECTURES else GenerateDecoder)
        assert tokens(sampler, requests) == expected
    assert ("Using generate()" in caplog.text) == (architecture in tiny.NEED_GENERATE)


def test_a_fault_in_the_decode_path_is_caught_when_the_model_loads(monkeypatch, caplog):
    inputs = Runner._inputs
    monkeypatch.setattr(Runner, "_inputs", lambda self, rows: inputs(self, rows) - torch.tensor([[0], [1]]))
    assert isinstance(make_decoder(tiny.policy(), 4), GenerateDecoder)
    assert "logits differ" in caplog.text


@pytest.mark.parametrize("backend", Backend)
def test_neither_batching_nor_the_path_changes_what_is_sampled(backend):
    policy, plain = tiny.policy(backend=backend), Engine(tiny.policy(backend=Backend.TILED), 1)
    requests = [Request(p, 5 + 4 * seed, 0.8, 0.9, seed) for seed, p in enumerate(tiny.prompts(LENGTHS))]
    alone = [tokens(plain, [request])[0] for request in requests]
    assert tokens(Engine(policy, 3), requests) == alone
    assert tokens(Engine(policy, 16), requests[::-1]) == alone[::-1]
    assert tokens(GenerateDecoder(policy, 4), requests) == alone


@pytest.mark.parametrize(("temperature", "top_p"), [(0.7, 0.9), (1.5, 0.95), (1.0, 1.0), (0.5, 0.5)])
def test_samples_follow_temperature_and_top_p(temperature, top_p):
    policy, prompt, count = tiny.policy(), tiny.prompts([6])[0], 6000
    logits = policy.model(torch.tensor([prompt])).logits[:, -1].detach().double() / temperature
    expected = (TopPLogitsWarper(top_p)(None, logits) if top_p < 1 else logits).softmax(-1)[0] * count
    requests = [Request(prompt, 1, temperature, top_p, seed) for seed in range(count)]
    counts = Counter(drawn[0] for drawn in tokens(Engine(policy, 64), requests))
    seen = torch.tensor([counts[token] for token in range(len(expected))]).double()
    assert seen[expected == 0].sum() == 0
    rare = (expected > 0) & (expected < 5)
    bins = [
        [*values[expected >= 5].tolist(), *([values[rare].sum()] if rare.any() else [])] for values in (seen, expected)
    ]
    assert len(bins[0]) > 2
    assert chisquare(*bins).pvalue > 0.001


@pytest.mark.parametrize("spread", [0.1, 2.0, 8.0])
def test_top_p_without_a_sort_equals_top_p_with_one(spread):
    generator = torch.Generator().manual_seed(0)
    probs = (torch.randn(200, 3000, generator=generator).double() * spread).softmax(-1)
    top_p, uniform = torch.rand(2, 200, 1, generator=generator).double()
    best, ids = probs.sort(descending=True)
    mass = (best * (best.cumsum(-1) - best < top_p)).cumsum(-1)
    assert draw(probs, top_p, uniform).equal(ids.gather(1, torch.searchsorted(mass, uniform * mass[:, -1:]))[:, 0])


def counted_tokens(policy):
    counts = []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: counts.append(len(out)))
    return counts


@pytest.mark.parametrize("backend", Backend)
def test_a_shared_prefix_and_k_copies_of_a_prompt_are_computed_once(backend):
    counts = counted_tokens(policy := tiny.policy(backend=backend))
    first, second = tiny.prompts([40, 45], shared=30)
    tokens(Engine(policy, 8), [Request(prompt, 1, 1.0, 1.0, seed) for prompt in (first, second) for seed in range(4)])
    assert sum(counts) == 40 + 15 + 6  # a copy runs its last token, for the logits


@pytest.mark.parametrize("backend", [Backend.COMPILED, Backend.BATCHED])
def test_samples_of_one_prompt_share_it_in_the_update(backend):
    counts = counted_tokens(policy := tiny.policy(backend=backend))
    pairs = [(prompt, (n + 7, 8, 9)) for n in range(4) for prompt in tiny.prompts([40, 45], shared=30)]
    torch.testing.assert_close(policy.logprobs(pairs, 0.7), tiny.policy(backend=Backend.TILED).logprobs(pairs, 0.7))
    assert counts == [39 + 14 + 8 * 3]


@pytest.mark.parametrize(("slots", "cache_tokens", "is_all_kept"), [(24, None, True), (3, 300, False), (3, 2000, True)])
def test_a_finish_goes_on_from_the_cache_while_there_is_room(slots, cache_tokens, is_all_kept):
    counts = counted_tokens(policy := tiny.policy())
    engine = Engine(policy, slots, cache_tokens)
    requests = [Request(prompt, 20, 1.0, 1.0, 1) for prompt in tiny.prompts(range(30, 54))]
    with engine.keeping():
        drawn = tokens(engine, requests)
        finishes = [Request(one.prompt + own + (7, 8), 1) for one, own in zip(requests, drawn, strict=True)][::-1]
        counts.clear()
        finished, kept = dict(engine.sample(finishes)), sum(counts)
    counts.clear()
    for index, again in engine.sample(finishes):
        assert finished[index].tokens == again.tokens
        assert finished[index].logprobs == pytest.approx(again.logprobs, abs=1e-4)
    assert (kept == 24 * 3) == is_all_kept and kept < sum(counts)


def test_a_choice_among_options_computes_their_logits_alone(monkeypatch):
    policy, prompt = tiny.policy(), tiny.prompts([5])[0]
    expected = policy.model(torch.tensor([prompt])).logits[0, -1, [90, 7]].tolist()
    monkeypatch.delattr(type(policy.head), "logits")
    ((_, completion),) = Engine(policy, 1).sample([Request(prompt, 1, options=lambda _: (90, 7))])
    assert completion.option_logits[0] == pytest.approx(expected, abs=1e-4)


def test_a_request_can_stop_on_its_text():
    sampler, prompt = Engine(tiny.policy(), 2), tiny.prompts([5])[0]
    whole, short = tokens(sampler, [Request(prompt, 20), Request(prompt, 20, until=lambda text: len(text) > 4)])
    assert short == whole[: len(short)]
    assert len(short) < len(whole)


@pytest.mark.parametrize("backend", Backend)
def test_logits_that_are_not_finite_stop_with_a_remedy(backend):
    policy = tiny.policy(backend=backend)
    sampler = Engine(policy, 1)
    next(iter(policy.adapter.layers.values())).lora_b.data.fill_(float("nan"))
    with pytest.raises(AfcurlError, match="float32"):
        tokens(sampler, [Request((7, 8), 3)])
