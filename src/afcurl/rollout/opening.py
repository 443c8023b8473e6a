"""The one way to open a model: its tokenizer, then a memory plan, and only then its weights."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from afcurl.core.config.schema import ModelSettings
from afcurl.core.shape import Shape
from afcurl.core.types import Plan, Work, derive_seed
from afcurl.core.waits import waiting
from afcurl.grading.judge import system_prompt
from afcurl.policy.adapter import Adapter, layers_in
from afcurl.policy.chat import Chat
from afcurl.policy.hardware import choose_device, choose_dtype, cpu_has
from afcurl.policy.kernels.panels import are_fastest
from afcurl.policy.loading import load_chat, load_model, load_outline, model_type
from afcurl.policy.memory import keep_freed, release_freed
from afcurl.policy.model import Backend, Policy, context_of
from afcurl.policy.reshaping import reshape
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.planning import GB, Footprint, budget_of, make_plan, roomy_plan

log = logging.getLogger(__name__)

_openings = count()


@waiting("Loading the tokenizer")
def open_chat(settings: ModelSettings, shape: Shape | None = None) -> Chat:
    """Reads no weights, so a caller can measure its prompts first."""
    prompt, trusted = settings.prompt, settings.runtime.trust_remote_code
    chat = load_chat(
        settings.model,
        system_prompt(prompt.system, settings.region),
        prompt.template_args,
        trusted,
        prompt.date,
        prompt.template,
        shape,
    )
    chat.hides_tools = not prompt.tools
    return chat


@waiting("Loading the model")
def open_model(
    settings: ModelSettings,
    chat: Chat,
    *,
    sequences: int,
    prompt_tokens: int,
    trains: bool = False,
    adapter: Mapping[str, bytes] | None = None,
    stored_plan: Plan | None = None,
    before_weights: Callable[[], object] | None = None,
    change_base: Callable[[Any], None] | None = None,
) -> LoadedModel:
    """With room for `sequences` at once, whose longest prompt has `prompt_tokens`. It gets the shape of `chat`."""
    runtime, lora = settings.runtime, settings.lora
    device = choose_device(runtime.device)
    dtype = choose_dtype(runtime.dtype, device, model_type(settings.model, runtime.trust_remote_code))
    int16 = device.type == "cpu" and _can_use_integers(settings)
    int8 = runtime.quantize == "int8"
    if next(_openings):  # An earlier model may still hold memory.
        release_freed(device)
    work = Work(sequences, prompt_tokens + settings.sampling.max_new_tokens, trains)
    plan = _plan(settings, chat, work, stored_plan, device, dtype, int16)
    if int16 and plan.in_integers:
        dtype = torch.float32
    if before_weights:
        before_weights()
    base = reshape(load_model(settings.model, runtime.trust_remote_code), chat)
    if change_base:
        change_base(base)
    layers = Adapter(
        base,
        lora.rank,
        lora.alpha,
        lora.dropout,
        derive_seed(settings.seed, "lora"),
        device=device,
        dtype=dtype,
        int8=int8,
        int16=runtime.kernels and runtime.dtype == "auto",
        stored_layers=layers_in(adapter) if adapter else (),
        targets=lora.targets,
        shape=chat.shape,
    )
    if adapter:
        layers.load(adapter)
    keep_freed()
    policy = Policy(base, chat, layers, Backend.COMPILED if runtime.kernels else Backend.TILED)
    return LoadedModel(policy, plan, work)


def _can_use_integers(settings: ModelSettings) -> bool:
    """Without AMX, bf16 multiplies no faster than our integers, which also fuse the work around each product."""
    runtime = settings.runtime
    if runtime.dtype != "auto" or runtime.quantize != "none" or not runtime.kernels or cpu_has("amx_bf16"):
        return False
    return load_outline(settings.model, runtime.trust_remote_code).dtype == torch.bfloat16 and are_fastest()


def _plan(
    settings: ModelSettings,
    chat: Chat,
    work: Work,
    stored: Plan | None,
    device: torch.device,
    dtype: torch.dtype,
    int16: bool,
) -> Plan:
    """A run's `stored` plan is kept while it fits, as other sizes would round differently."""
    if stored and stored.estimate_gb * GB <= budget_of(settings.runtime, device):
        return stored
    if stored:
        log.warning("The run's memory plan needs %.1f GB, which is no longer free. Planning again.", stored.estimate_gb)
    outline = reshape(load_outline(settings.model, settings.runtime.trust_remote_code), chat)
    work = replace(work, tokens=min(work.tokens, context_of(outline) or work.tokens))
    if int16:
        footprint = Footprint(outline, torch.float32, device, settings.lora.rank, int16=True)
        # Integers need more memory than bf16, so a CPU that has both keeps bf16 unless there is room to spare.
        plan = (make_plan if dtype == torch.float32 else roomy_plan)(settings, footprint, work, device)
        if plan:
            return replace(plan, in_integers=True)
    return make_plan(settings, Footprint(outline, dtype, device, settings.lora.rank), work, device)
