"""Models that cannot be taught to reply in their chat template are refused, and no others."""

import pytest
import tiny
import torch

from afcurl.core.errors import AfcurlError
from afcurl.policy import trainable
from afcurl.policy.adapter import Adapter
from afcurl.policy.chat import Chat
from afcurl.policy.loading import load_chat, load_model
from afcurl.policy.model import Backend, Policy
from afcurl.policy.trainable import check_trainable

TURNS = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
IN_WORDS = "{% for m in messages %}### {{ m.role }}: {{ m.content }}\n{% endfor %}"
INST = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}"
)


def check(template=tiny.CHATML, base=None):
    check_trainable(tiny.policy(base=base, chat=Chat(tiny.tokenizer(template), "", {}), backend=Backend.TILED))


@pytest.mark.parametrize(
    "template", [TURNS, IN_WORDS, TURNS + "{{ eos_token }}", "{# add_generation_prompt #}" + TURNS]
)
def test_a_template_that_never_prompts_for_its_header_is_refused(template):
    with pytest.raises(AfcurlError, match=r"ignores add_generation_prompt.*assistant"):
        check(template)


def test_the_remedy_in_the_refusal_works():
    with pytest.raises(AfcurlError) as refusal:
        check(TURNS)
    check(TURNS + str(refusal.value).partition("chat_template.jinja with ")[2])


@pytest.mark.parametrize(
    "template",
    [
        *(None, tiny.CHATML, tiny.THINKING, INST, TURNS + "<|start|>assistant\n"),
        INST.replace("{% else %}", "{% else %}<think>\n\n</think>"),
        "{{ raise_exception('One turn') if messages[1:] else messages[0].content }}",
    ],
)
def test_other_templates_pass(template):
    check(template)


@pytest.mark.parametrize("kind", [*tiny.ARCHITECTURES, *tiny.NEED_GENERATE, *tiny.TEXT_MODELS, *tiny.MULTIMODAL])
def test_random_models_pass(kind):
    is_family = kind in tiny.TEXT_MODELS or kind in tiny.MULTIMODAL
    check(base=tiny.of_family(kind).requires_grad_(False) if is_family else tiny.model(kind))


@pytest.mark.parametrize(
    "row",
    [lambda head: head[2] * 1.01, lambda head: (head.sum(0) - head[1]) / (len(head) - 1), lambda head: 0],
    ids=["twin", "mean", "zero"],
)
def test_an_end_token_that_was_never_trained_is_refused(row):
    base = tiny.model()
    base.lm_head.weight[1] = row(base.lm_head.weight)
    with pytest.raises(AfcurlError, match=r"<\|end\|> was never trained.*instruction-tuned"):
        check(base=base)


def test_a_model_that_ends_its_turn_passes_whatever_its_row(monkeypatch):
    base = tiny.model()
    base.lm_head.weight[1] = base.lm_head.weight[2]
    monkeypatch.setattr(Policy, "likelihoods", lambda *_: [-1.0])
    check(base=base)


@pytest.mark.real_model
def test_smollm2_instruct_passes_both_tests_of_its_end_token():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    base, chat = load_model(name, False), load_chat(name, "", {}, False, "2031-02-03")
    policy = Policy(base, chat, Adapter(base, 4, 8, 0.0, seed=0, dtype=torch.float32), Backend.TILED)
    check_trainable(policy)
    assert not trainable._is_untrained(base.lm_head.weight, chat.end_id)
    assert trainable._end_probability(policy) > trainable._LIKELY_END
