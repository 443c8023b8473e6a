"""What Windows, Jetson, MPS and NCCL do differently, as far as it can be played here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import folders
import pytest
import tiny
import torch
import torch.distributed
from places import ROOT

from afcurl.core import distributed, files
from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.policy import activations, hardware, memory
from afcurl.rollout.opening import open_chat, open_model
from afcurl.rollout.planning import Footprint


def test_pipes_carry_utf8_whatever_the_code_page():
    Path("a.csv").write_text("question,answer\nIs 5 ≥ 3°?,yes\n", encoding="utf-8")
    asking = "lambda run, questions, **_: sys.exit(print(ascii(next(questions).prompt)))"
    program = f"import sys, afcurl, afcurl.cli; afcurl.ask = {asking}; afcurl.cli.main()"

    def run(*arguments):
        command, windows = [sys.executable, "-c", program, *arguments], os.environ | {"PYTHONIOENCODING": "cp1252"}
        return subprocess.run(command, input="72 °C".encode(), env=windows, capture_output=True, check=True)

    assert "Is 5 ≥ 3°?" in run("data", "a.csv").stdout.decode()
    assert run("ask", "run").stderr.strip() == rb"'72 \xb0C'"


def test_a_file_that_a_reader_has_open_is_replaced_later_and_training_goes_on(model_folder, monkeypatch, caplog):
    replace, tries = Path.replace, []

    def as_on_windows(source, target):
        tries.append(target.name)
        is_held = target.parent.name == "adapter" and target.exists()
        if is_held or (target.name == "run.json" and tries.count("run.json") < 3):
            raise PermissionError(13, "The file is being used by another process")
        return replace(source, target)

    folders.pumps()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        patch.setattr(files, "sleep", lambda _: None)
        assert folders.train(model_folder, steps=2).steps == 2 and "is in use" in caplog.text
    folders.train(model_folder, steps=2)
    name = "adapter_model.safetensors"
    assert Path("run/adapter", name).read_bytes() == Path("run/checkpoints/step-2", name).read_bytes()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_finds_windows_scripts_and_takes_torch_from_the_index_given():
    command = ["make", "--dry-run", "--always-make", "demo", "OS=Windows_NT", "TORCH_INDEX=INDEX"]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert ".venv/bin" not in shown and shown.index("--index-url INDEX torch==") < shown.index("-r requirements.lock")


@pytest.mark.parametrize("is_integrated", [0, 1])
def test_an_integrated_gpu_may_use_what_the_page_cache_holds(monkeypatch, is_integrated):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(is_integrated=is_integrated))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 8 * 10**9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=6000))
    assert memory.usable_bytes(torch.device("cuda")) == (6000 if is_integrated else 1000)


def test_on_mps_silu_meets_no_strided_tensor(monkeypatch):
    both, silu, met = torch.randn(5, 8, requires_grad=True), torch.nn.functional.silu, []
    (expected,) = torch.autograd.grad(activations.swiglu(both).sum(), both)
    monkeypatch.setattr(activations, "_NEED_CONTIGUOUS", ("cpu",))
    monkeypatch.setattr(torch.nn.functional, "silu", lambda x: met.append(x.is_contiguous()) or silu(x))
    torch.testing.assert_close(torch.autograd.grad(activations.swiglu(both).sum(), both)[0], expected)
    assert met == [True]


def test_our_deadline_comes_before_nccls_which_would_kill_the_process(monkeypatch):
    timeouts, done = {}, SimpleNamespace(is_completed=lambda: True, wait=lambda: None)
    played = {
        "is_initialized": lambda: True,
        "is_nccl_available": lambda: True,
        "new_group": lambda backend, timeout: timeouts.setdefault(backend, timeout.total_seconds()),
        "get_rank": lambda: 0,
        "get_world_size": lambda: 1,
        "broadcast": lambda *_, **__: done,
        "all_reduce": lambda *_, **__: SimpleNamespace(is_completed=lambda: False),
        "destroy_process_group": lambda _: None,
    }
    for name, function in played.items():
        monkeypatch.setattr(torch.distributed, name, function)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    job = distributed._Job("cuda", 0.1)
    with pytest.raises(AfcurlError, match=r"gave no answer for 0\.1 s"):
        job.add_up(torch.ones(1))
    job.leave()
    assert timeouts["nccl"] > timeouts["gloo"] + 60


@pytest.mark.parametrize(
    ("card", "model_type", "dtype"),
    [
        (0, "llama", torch.bfloat16),
        (0, "gemma3_text", torch.bfloat16),
        (1, "llama", torch.float16),
        (1, "gemma3_text", torch.float32),
    ],
)
def test_the_number_type_suits_the_card_that_is_named_and_the_model(monkeypatch, card, model_type, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(8, 6), (7, 5)][device.index])
    assert hardware.choose_dtype("auto", torch.device("cuda", card), model_type) == dtype


@pytest.mark.parametrize(
    ("has_amx", "settings", "dtype"),
    [(False, {}, torch.float32), (True, {}, torch.bfloat16), (False, {"runtime.kernels": False}, torch.bfloat16)],
)
def test_a_cpu_with_bf16_takes_integers_unless_it_has_amx(monkeypatch, has_amx, settings, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("afcurl.rollout.opening.cpu_has", lambda name: has_amx)
    folder = tiny.save(Path("model").resolve(), tiny.model().bfloat16())
    config = load_config("default", {"model": folder, **settings}).for_model
    policy = open_model(config, open_chat(config), sequences=1, prompt_tokens=8).policy
    assert (policy.dtype, policy.has_int16) == (dtype, dtype == torch.float32)


def test_a_cpu_with_bf16_keeps_it_where_integers_would_not_fit_and_also_on_resuming(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("afcurl.rollout.opening.cpu_has", lambda name: False)
    monkeypatch.setattr(Footprint, "resting", lambda self, int8, trains: 50e9 * self._size)
    folder = tiny.save(Path("model").resolve(), tiny.model().bfloat16())

    def opened(memory_gb, stored_plan=None):
        config = load_config("default", {"model": folder, "runtime.memory_gb": memory_gb}).for_model
        return open_model(config, open_chat(config), sequences=1, prompt_tokens=8, stored_plan=stored_plan)

    short, roomy = opened(150), opened(250)
    assert (short.policy.dtype, roomy.policy.dtype) == (torch.bfloat16, torch.float32)
    assert opened(250, short.plan).policy.dtype == torch.bfloat16
    assert opened(250, roomy.plan).policy.dtype == torch.float32
    assert opened(150, roomy.plan).policy.dtype == torch.bfloat16


@pytest.mark.parametrize(("held_gb", "emptied"), [(3, 0), (6, 1)])
def test_mps_gives_its_cache_back_when_that_has_grown_large(monkeypatch, held_gb, emptied):
    calls, mps = [], torch.device("mps")
    sizes = {"driver_allocated_memory": held_gb, "current_allocated_memory": 2, "recommended_max_memory": 10}
    for name, size in sizes.items():
        monkeypatch.setattr(torch.mps, name, lambda size=size: size * 1e9)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: calls.append("emptied"))
    memory.trim_cache(mps)
    assert len(calls) == emptied
    memory.release_freed(mps)
    assert len(calls) == emptied + 1


def test_nccls_own_error_is_shown():
    job = object.__new__(distributed._Job)
    job._launcher, job._nccl, job._seconds = None, "a group", 60

    def fail():
        raise RuntimeError("NCCL error: unhandled system error\nLast error:\nNo space left on /dev/shm")

    with pytest.raises(AfcurlError, match="No space left on /dev/shm"):
        job._wait(fail)
