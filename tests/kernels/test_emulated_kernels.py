"""The kernel's paths that this machine may lack, on emulated processors."""

import os
import re
import subprocess

import numpy as np

import nn
from nn.kernels import Rows
from nn.kernels.reference import NumpyKernel
from nn.model.compiler import compile_graph, draw_weights
from tests.support.jobs import ROOT
from tests.support.networks import LOOKUPS, gradient, plain_encoder, random_rows
from tests.support.services import require

HERE = ROOT / "tests/kernels/emulated"


def test_the_portable_path_uses_neon_on_arm_and_agrees_with_the_reference(tmp_path):
    require("aarch64-linux-gnu-gcc", "a cross compiler for ARM")
    require("qemu-aarch64", "an emulator for ARM")
    sources = [HERE / "arm_main.c", "-I", ROOT / "nn/kernels/c"]
    options = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-static", "-lm"]
    subprocess.run(["aarch64-linux-gnu-gcc", *sources, *options, "-o", tmp_path / "a"], check=True)
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "a"])
    assert len(re.findall(rb"fmla\s+v\d+\.4s", listing)) > 200

    encoder = plain_encoder(41, 1, "binary")
    program = compile_graph(nn.Graph.layered([70, 34], "relu"), encoder)
    weights, table = draw_weights(program, 0), random_rows(encoder, 99, np.random.default_rng(0))
    given = weights.astype(np.float32).tobytes() + table.tobytes()
    sums = np.frombuffer(subprocess.check_output(["qemu-aarch64", tmp_path / "a"], input=given))
    reference = NumpyKernel(program)
    expected = gradient(reference, weights, Rows(table, np.arange(99)))
    np.testing.assert_allclose(sums, expected, rtol=1e-4, atol=1e-4)


# Between them they take every kind of product: sizes, activation, dropout, task, lookups.
NETWORKS = [
    ((100, 2, 1), "sigmoid", 0, "binary", ()),
    ((37, 7, 5, 3), "tanh", 0, "multiclass", ()),
    ((100, 50, 1), "swish", 0, "regression", ()),
    ((9, 77, 45, 26), "leaky_relu", 0.2, "multiclass", LOOKUPS),
    ((9, 20, 1), "relu", 0, "poisson", ()),
    ((9, 20, 2), "relu", 0, "tweedie", ()),
    ((9, 20, 3), "relu", 0, "quantile", ()),
    ((130, 140, 150, 1), "relu", 0.1, "binary", ()),
]
BOCHS = """
cpu: model=corei7_skylake_x, reset_on_triple_fault=0
megs: 128
display_library: term
floppya: 1_44=floppy, status=inserted
boot: floppy
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
log: log
"""
# The gradient needs neither `pow` nor `__cpu_model`.
BUILD_AND_BOOT = """
cc="x86_64-linux-gnu-gcc -nostdlib -static -fno-pie -Wl,--oformat=binary,--build-id=none"
$cc "$here/boot.S" -Wl,-Ttext=0x7C00 -o boot
echo 'SECTIONS { .all 0x10000 : { *(.entry) *(.text* .rodata* .data*) } /DISCARD/ : { *(*) } }' \\
    > layout
$cc "$here/avx512_main.c" -I. -I "$kernel" -O3 -ffp-contract=fast -fno-math-errno \\
    -fno-stack-protector -T layout -Wl,--defsym=pow=0,--defsym=__cpu_model=0 -o program
cat boot program > floppy
truncate -s 1440K floppy
echo continue > commands
exec bochs -q -f bochsrc -rc commands < /dev/null
"""


def in_c(program):
    """A `Case` of avx512_main.c."""
    (head,), features = program.heads, program.operations[0].features
    layers = [f"{{{a.width}, {a.activation.upper()}, {a.dropout}}}" for a in program.layers]
    lookups = [
        f"{{{f.size}, {f.kind == 'ramp':d}, {f.gain}, {f.column}}}"
        for f in features
        if f.kind != "value"
    ]
    loss = {"softmax": "CROSS_ENTROPY"}.get(head.loss, head.loss.upper())
    fields = [len(layers), len(features) - len(lookups), len(lookups), loss, int(head.is_class)]
    fields += [program.row_width + head.column, program.row_width]
    fields += [f"(Layer[]){{{', '.join(layers)}}}", f"(Lookup[]){{{', '.join(lookups)}}}"]
    fields.append(f"(float[]){{{', '.join(map(str, head.parameters or [0]))}}}")
    return f"{{{{{', '.join(map(str, fields))}}}, {program.weight_count}, 107}}"


def test_the_avx512_path_agrees_with_the_reference(tmp_path):
    require("bochs", "an emulator for AVX-512")
    require("x86_64-linux-gnu-gcc", "a compiler for x86-64")
    cases, given, expected = [], [], []
    for (inputs, *hidden, outputs), activation, dropout, task, lookups in NETWORKS:
        encoder = plain_encoder(inputs, outputs, task, lookups)
        program = compile_graph(nn.Graph.layered(hidden, activation, dropout), encoder)
        weights, reference = draw_weights(program, 0), NumpyKernel(program)
        table = random_rows(encoder, 107, np.random.default_rng(0))
        cases.append(in_c(program))
        given += [weights.astype(np.float32), table.ravel()]
        expected.append(gradient(reference, weights, Rows(table, np.arange(107))))
    (tmp_path / "cases.h").write_text(f"static const Case CASES[] = {{{', '.join(cases)}}};\n")
    (tmp_path / "given").write_bytes(np.concatenate(given).tobytes())
    (tmp_path / "bochsrc").write_text(BOCHS)
    sources = {"here": HERE, "kernel": ROOT / "nn/kernels/c"}
    console = subprocess.run(
        ["sh", "-ec", BUILD_AND_BOOT],
        cwd=tmp_path,
        env=os.environ | sources | {"TERM": "vt100"},
        capture_output=True,
        timeout=300,
    )
    lines = re.findall(rb"^=([0-9a-f]+)$", console.stdout, re.MULTILINE)
    assert len(lines) == len(NETWORKS), console.stderr.decode()
    for line, sums in zip(lines, expected, strict=True):
        actual = np.frombuffer(bytes.fromhex(line.decode()), ">f4")
        np.testing.assert_allclose(actual, sums, rtol=1e-4, atol=1e-5 * abs(sums[:-2]).max())
