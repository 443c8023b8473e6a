"""One piece of work, done by afcurl or by a peer. peers.py and gpu.py run each in a process of its own."""

import json
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from random import Random

import afcurl
from afcurl.core.config import load_config

PAPER = load_config("paper")
SAMPLING = {"temperature": PAPER.sampling.temperature, "top_p": PAPER.sampling.top_p, "top_k": 0}
DECIDING = "Give your decision in the format \\boxed{}."
GREEDY_PROMPT = 64  # tokens


def settings_of(args):
    return {"runtime.dtype": args.dtype, "runtime.quantize": args.quantize, "runtime.kernels": not args.plain}


def conversations(problems, system):
    start = [{"role": "system", "content": system}] if system else []
    return [[*start, {"role": "user", "content": problem.prompt}] for problem in problems]


def peer_model(args, lora):
    import peft
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from afcurl.policy.hardware import choose_device, choose_dtype
    from afcurl.policy.loading import model_type

    device = choose_device("auto")
    dtype = choose_dtype(args.dtype, device, model_type(args.model, False))
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype).to(device)
    if lora:
        sizes = {"r": lora.rank, "lora_alpha": lora.alpha, "lora_dropout": lora.dropout}
        config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **sizes)
        # An fp32 adapter is slower, but one in fp16 cannot be trained.
        model = peft.get_peft_model(model, config, autocast_adapter_dtype=str(model.dtype) == "torch.float16")
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer


def trl_options(model, micro_batch):
    return {
        "per_device_train_batch_size": micro_batch,
        "activation_checkpointing": False,
        "bf16": False,  # the weights are in it already, and autocast only adds casts
        "use_cpu": model.device.type == "cpu",
        "shuffle_dataset": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def step_seconds(trainer):
    from transformers import TrainerCallback

    from afcurl.policy.hardware import wait_for

    ends = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_, **__):
            wait_for(trainer.model.device)
            ends.append(time.perf_counter())

        on_step_end = on_train_begin

    trainer.add_callback(Clock())
    trainer.train()
    return [end - start for start, end in pairwise(ends)]


def afcurl_bench(args, steps):
    sizes = {"steps": steps, "batch_size": args.batch_size, "max_new_tokens": args.max_new_tokens}
    settings = settings_of(args) | {"prompt.system": args.system}
    return afcurl.bench(args.model, data=args.data, settings=settings, progress=False, **sizes)


def afcurl_steps(args, _):
    """The first step only warms up."""
    result = afcurl_bench(args, args.steps + 1)
    tokens, seconds = sum(map(sum, result["lengths"][1:])), sum(result["seconds"][1:])
    return result | {"rate": tokens / seconds, "tokens": tokens, "step_seconds": seconds / args.steps}


def afcurl_sampling(args, _):
    result = afcurl_bench(args, args.steps)
    return result | {"rate": result["sampling_tokens_per_second"]}


def ending_at(lengths, generate, end):
    """Return a generate() whose rows end at each step's `lengths`. It samples as ever, and ends no row sooner."""
    import torch

    steps = iter(lengths)

    def forced(input_ids, **options):
        wanted = torch.tensor(next(steps), device=input_ids.device)

        def end_in_time(so_far, scores):
            is_due = wanted == so_far.shape[1] - input_ids.shape[1] + 1
            scores[:, end] = -torch.inf
            scores[is_due, end] = 1e4
            return scores

        return generate(input_ids=input_ids, logits_processor=[end_in_time], **options)

    return forced


def made_up(lengths, end):
    """Return a generate() that takes no time, so that the update can be timed alone."""
    import torch

    steps = iter(lengths)

    def generate(input_ids, **_):
        wanted = torch.tensor(next(steps))[:, None]
        tokens = torch.where(torch.arange(wanted.max()) < wanted - 1, end + 100, end)
        return torch.cat([input_ids, tokens.to(input_ids.device)], 1)

    return generate


def grpo_seconds(args, model, tokenizer, generate, lengths, micro_batch):
    """Return the seconds of each step, whose completions have `lengths`."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    size, seen = len(lengths[0]), []

    def alternating(completion_ids, **_):
        """It differs within each group, so that every completion has an advantage."""
        seen.append([len(ids) for ids in completion_ids])
        return [float(number % 2) for number in range(len(completion_ids))]

    prompts = conversations(afcurl.data(args.data).problems[: len(lengths) * size : 2], args.system)
    model.generate = generate
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            max_steps=len(lengths),
            num_generations=2,
            gradient_accumulation_steps=size // micro_batch,
            max_completion_length=args.max_new_tokens,
            learning_rate=PAPER.optimizer.lr,
            beta=0.0,
            **trl_options(model, micro_batch),
            **SAMPLING,
        )
        data = Dataset.from_dict({"prompt": prompts})
        seconds = step_seconds(GRPOTrainer(model, alternating, config, data, processing_class=tokenizer))
    assert seen == lengths
    return seconds


def trl_steps(args, _):
    """Its completions are as long as afcurl's were. The first step only warms up."""
    model, tokenizer = peer_model(args, PAPER.lora)
    generate, end = model.generate, tokenizer.eos_token_id
    # GRPO needs two completions of a prompt.
    lengths = [own * 2 if len(own) == 1 else own for own in json.loads(args.lengths)]
    sizes = sorted({min(size, len(lengths[0])) for size in args.micro_batches})
    pilot = [lengths[0][: max(2, *sizes)]]
    updates = {}
    for size in [sizes[-1], *sizes] if len(sizes) > 1 else []:  # The first of these warms up too.
        (updates[size],) = grpo_seconds(args, model, tokenizer, made_up(pilot, end), pilot, size)
    best = min(updates, key=updates.get, default=sizes[0])
    _, *seconds = grpo_seconds(args, model, tokenizer, ending_at(lengths, generate, end), lengths, best)
    tokens = sum(map(sum, lengths[1:]))
    tried = ", ".join(f"{size} in {updates[size]:.1f} s" for size in sorted(updates))
    note = f"micro-batches of {best} (one update: {tried})" if updates else f"micro-batches of {best}"
    return {"rate": tokens / sum(seconds), "tokens": tokens, "note": note}


def generate_sampling(args, adapter):
    import torch

    model, tokenizer = peer_model(args, PAPER.lora if adapter == "adapter" else None)
    everything = conversations(afcurl.data(args.data).problems[: args.steps * args.batch_size], args.system)
    tokens, seconds = 0, 0.0
    torch.manual_seed(PAPER.seed)
    for start in range(0, len(everything), args.batch_size):
        batch = everything[start : start + args.batch_size]
        inputs = tokenizer.apply_chat_template(batch, add_generation_prompt=True, padding=True, return_tensors="pt")
        inputs = inputs.to(model.device)
        with torch.inference_mode():
            if not start:
                model.eval().generate(**inputs, max_new_tokens=2, do_sample=True, **SAMPLING)
            started = time.perf_counter()
            output = model.generate(**inputs, max_new_tokens=args.max_new_tokens, do_sample=True, **SAMPLING)
            rows = output[:, inputs["input_ids"].shape[1] :].tolist()
        seconds += time.perf_counter() - started
        tokens += sum(row.index(end) + 1 if (end := tokenizer.eos_token_id) in row else len(row) for row in rows)
    return {"rate": tokens / seconds, "tokens": tokens}


def afcurl_teach(args, _):
    """As for TRL, the first step only warms up."""
    settings = settings_of(args) | {"validation.every": 0, "prompt.system": DECIDING}
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"steps": args.steps + 1, "batch_size": args.batch_size}
        afcurl.train(model=args.model, data=args.data, out=folder, settings=settings, **sizes)
        _, *steps = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    assert {step["stage"] for step in steps} == {"teach"}
    seconds = sum(step["seconds"] for step in steps)
    return {"rate": len(steps) * args.batch_size / seconds, "tokens": sum(step["tokens"] for step in steps)}


def trl_teach(args, micro_batch):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = peer_model(args, load_config("default").lora)
    problems = afcurl.data(args.data).problems[: (args.steps + 1) * args.batch_size]
    replies = [[{"role": "assistant", "content": f"\\boxed{{{problem.answer}}}"}] for problem in problems]
    data = Dataset.from_dict({"prompt": conversations(problems, DECIDING), "completion": replies})
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            max_steps=args.steps + 1,
            gradient_accumulation_steps=args.batch_size // int(micro_batch),
            pad_to_multiple_of=None,
            **trl_options(model, int(micro_batch)),
        )
        trainer = SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)
        _, *seconds = step_seconds(trainer)
    return {"rate": len(seconds) * args.batch_size / sum(seconds)}


def afcurl_greedy(args, _):
    """Decoding alone, with an adapter, of rows that share no prefix and never end."""
    from afcurl.core.types import Request
    from afcurl.rollout.opening import open_chat, open_model

    config = load_config("paper", settings_of(args) | {"model": args.model})
    model = open_model(
        config.for_model, open_chat(config.for_model), sequences=args.batch_size, prompt_tokens=GREEDY_PROMPT
    )
    model.chat.stop_ids = ()
    prompts = [tuple(Random(row).choices(range(100, 9000), k=GREEDY_PROMPT)) for row in range(args.batch_size)]
    prefilled = []

    def note_time(text):
        if len(prefilled) < len(prompts):
            prefilled.append(time.perf_counter())
        return False

    done = list(model.complete([Request(prompt, args.max_new_tokens + 1, until=note_time) for prompt in prompts]))
    tokens = sum(len(completion.tokens) - 1 for _, completion in done)
    return {"rate": tokens / (time.perf_counter() - prefilled[-1]), "tokens": tokens}


def llama_greedy(args, flash_attention):
    import torch

    file = args.files / f"{Path(args.model).name}-q8_0.gguf"
    if not file.exists():
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"steps": 1, "batch_size": 1, "settings": {"validation.every": 0}}
            afcurl.train(model=args.model, data="sensors", out=f"{folder}/run", progress=False, **sizes)
            afcurl.export(f"{folder}/run", format="gguf", precision="q8_0", out=file)
    options = {"-m": file, "-t": torch.get_num_threads(), "-fa": flash_attention, "--output-format": "jsonl"}
    options |= {"-npp": GREEDY_PROMPT, "-ntg": args.max_new_tokens, "-npl": args.batch_size}
    options["-c"] = args.batch_size * (GREEDY_PROMPT + args.max_new_tokens)
    command = ["llama-batched-bench", *(str(part) for option in options.items() for part in option)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    (result,) = (json.loads(line) for line in done.stdout.splitlines() if "speed_tg" in line)
    return {"rate": result["speed_tg"], "tokens": args.batch_size * args.max_new_tokens, "peak_gb": None}


def openvino_greedy(args, weights):
    """It runs in an environment of its own, as its exporter needs an older transformers."""
    folder = args.files / f"{Path(args.model).name}-openvino-{weights}"
    if not folder.exists():
        exporter = [args.openvino / "bin" / "optimum-cli", "export", "openvino", "--task", "text-generation-with-past"]
        subprocess.run(
            [*exporter, "-m", args.model, "--weight-format", weights, folder], check=True, capture_output=True
        )
    script = Path(__file__).with_name("openvino_decoding.py")
    sizes = map(str, (args.batch_size, GREEDY_PROMPT, args.max_new_tokens))
    done = subprocess.run(
        [args.openvino / "bin" / "python", script, folder, *sizes], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout.splitlines()[-1]) | {"peak_gb": None}
