"""Check the GPU path against the model's own forward pass, and time it beside TRL. It needs no network.

The weights are random, in the shape of the paper's model. Without the `bench` extra, give --alone.
It ends with status 1 if a check fails. Without a GPU it runs on the CPU, which shows only that it runs.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import peers

TYPES = {"bf16": ("bfloat16", "none"), "fp16": ("float16", "none"), "int8": ("auto", "int8")}
MOST_GAP, MOST_GRADIENT_ERROR = 0.15, 0.1  # rounding to 16 bits stays well under these, and a wrong mask does not
PAPER_STEPS = 600


def parity(folder, dtype, quantize):
    """Sampling, again after the adapter has changed, and the gradient, each beside the model's own modules."""
    import torch

    from afcurl.core.config import load_config
    from afcurl.core.types import Request
    from afcurl.engine.engine import Engine
    from afcurl.rollout.opening import open_chat, open_model

    settings = {"runtime.dtype": dtype, "runtime.quantize": quantize, "sampling.max_new_tokens": 32}
    config = load_config("paper", settings | {"model": str(folder)})
    model = open_model(config.for_model, open_chat(config.for_model), sequences=3, prompt_tokens=64, trains=True)
    policy, parameters = model.policy, list(model.policy.adapter.parameters().values())
    found = {"fast sampler": isinstance(model.decoder, Engine) and policy.why_unpacked is None}
    requests = [Request(tuple(range(9, 30 + 7 * n)), 4 + 5 * n, 0.7, 0.9, n) for n in range(5)]
    list(model.complete(requests))
    for layer in policy.adapter.layers.values():
        layer.lora_b.data = torch.randn_like(layer.lora_b) / 20
    drawn = [completion for _, completion in model.complete(requests)]
    results = []
    for policy.why_unpacked in (None, "the plain way is wanted"):
        logprobs = policy.logprobs([(one.prompt, one.tokens) for one in drawn], 0.7)
        results.append(torch.cat([part.flatten() for part in torch.autograd.grad(logprobs.sum(), parameters)]))
    gap = float((logprobs.detach() - policy.tensor([value for one in drawn for value in one.logprobs])).abs().mean())
    error = float((results[0] - results[1]).norm() / results[1].norm())
    return found | {f"gap {gap:.4f}": gap < MOST_GAP, f"gradient error {error:.4f}": error < MOST_GRADIENT_ERROR}


def write_work(folder, args):
    from afcurl.trainer.timing import random_model
    from afcurl.trainer.timing.shapes import SHAPES

    random_model.describe(folder, SHAPES[args.shape])
    random_model.write_weights(folder)
    problems = random_model.problems((args.steps + 1) * max([2, *args.batch_sizes]), args.prompt_tokens)
    rows = (json.dumps({"question": problem.prompt, "answer": str(number)}) for number, problem in enumerate(problems))
    (folder / "problems.jsonl").write_text("\n".join(rows), encoding="utf-8")


def time_steps(folder, size, args):
    print(f"\nBatch {size}, in sampled tokens:")
    work = ["steps", f"--model={folder}", f"--data={folder / 'problems.jsonl'}", "--system=", f"--batch-size={size}"]
    work += [f"--steps={args.steps}", f"--max-new-tokens={args.max_new_tokens}"]
    theirs = 0
    for name in args.types:
        ours = peers.in_own_process("afcurl", [*work, f"--dtype={TYPES[name][0]}", f"--quantize={TYPES[name][1]}"])
        if not (theirs or args.alone):
            theirs = peers.in_own_process("trl", peers.with_lengths([*work, "--micro-batches", "2", "8"], ours))["rate"]
        ratio = f", {ours['rate'] / theirs:.2f} times TRL" if theirs else ""
        minutes = PAPER_STEPS * ours["step_seconds"] / 60
        print(f"  {name} on {ours['device']}: {PAPER_STEPS} steps in {minutes:.1f} minutes{ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", default="paper")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[1, 32])
    parser.add_argument("--prompt-tokens", type=int, default=384)
    parser.add_argument("--max-new-tokens", type=int, default=512)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without TRL")
    args = parser.parse_args()
    from afcurl.policy.hardware import choose_device
    from afcurl.policy.memory import release_freed

    with tempfile.TemporaryDirectory() as name:
        write_work(folder := Path(name), args)
        checks = {}
        for kind in args.types:
            checks[kind] = parity(folder, *TYPES[kind])
            print(kind, *(f"{check}: {'ok' if ok else 'FAILED'}." for check, ok in checks[kind].items()), flush=True)
            release_freed(choose_device("auto"))
        for size in args.batch_sizes:
            time_steps(folder, size, args)
    sys.exit(not all(ok for own in checks.values() for ok in own.values()))


if __name__ == "__main__":
    main()
