"""The kernels for Arm and AVX-512 against this CPU's, which the other tests hold to PyTorch's operations."""

import os
import platform
import subprocess
from pathlib import Path

import pytest
import torch
from compiling import needs

from afcurl.policy.hardware import cpu_has
from afcurl.policy.kernels import building, library

SOURCE = building.all_sources() + Path(__file__).with_name("every_kernel.cpp").read_text()
# No emulator in Debian has AVX-512. SIMDe does its instructions in software, and the compiler splits the vectors.
SIMDE_HEADER = """#pragma once
#undef __AVX512BW__
#undef __AVX512VNNI__
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/madd.h>
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define __AVX512BW__
#ifdef WITH_VNNI
#define __AVX512VNNI__
#endif
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")


def build(folder, compiler, *flags):
    program = folder / "kernels"
    command = [compiler, *building.FLAGS, "-O1", *flags, f"-I{building.FOLDER}", "-x", "c++", "-", "-o", program]
    done = subprocess.run(command, input=SOURCE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return program


def results(*command):
    """Return the width of its vectors, and each kernel's numbers."""
    (_, lanes), *lines = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return int(lanes), [(name, torch.tensor([*map(float, numbers)])) for name, *numbers in lines]


@pytest.fixture(scope="module")
def assert_parity(tmp_path_factory):
    _, expected = results(build(tmp_path_factory.mktemp("own"), "c++", *library.instructions()))

    def check(lanes, *command):
        got_lanes, got = results(*command)
        assert got_lanes == lanes and len(got) == len(expected) > 50
        for (name, numbers), (_, own) in zip(got, expected, strict=True):
            assert own.norm() > 0 and (numbers - own).norm() < 2e-4 * own.norm(), name

    return check


@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
def test_arm(assert_parity, tmp_path):
    program = build(tmp_path, "aarch64-linux-gnu-g++", "-static")
    assert b"smlal2" in subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", program])
    assert_parity(4, "qemu-aarch64", program)


@on_x86
@pytest.mark.skipif(not (os.environ.get("CI") or Path("/usr/include/simde").exists()), reason="needs SIMDe")
@pytest.mark.parametrize("flags", [[], ["-DWITH_VNNI"]], ids=["plain", "vnni"])
def test_avx512_in_software(assert_parity, tmp_path, flags):
    (tmp_path / "immintrin.h").write_text(SIMDE_HEADER)
    assert_parity(16, build(tmp_path, "c++", "-DLANES=16", "-D__AVX512BW__", f"-I{tmp_path}", *flags))


@on_x86
@needs("c++", "objdump")
@pytest.mark.parametrize(
    ("flags", "feature", "instruction"),
    [(library.AVX512, "avx512_bw", b"vpmaddwd %zmm"), (library.VNNI, "avx512_vnni", b"vpdpwssd %zmm")],
    ids=["plain", "vnni"],
)
def test_avx512_builds_everywhere_and_runs_where_the_cpu_has_it(assert_parity, tmp_path, flags, feature, instruction):
    program = build(tmp_path, "c++", *flags)
    assert instruction in subprocess.check_output(["objdump", "-d", program])
    if cpu_has(feature):
        assert_parity(16, program)
