"""Code for other processors and systems, and what happens where there can be none."""

import logging
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn

from gearstick.compiler import program
from gearstick.compiler.bursts import Rows, run_in_turn
from gearstick.compiler.native import machine
from gearstick.compiler.native.control import Assist, CopyRows, InTurn, Together
from gearstick.compiler.native.machine import Machine
from gearstick.compiler.sessions import Session
from gearstick.networks import Adam, flat_parameters
from tests.compiler.graphs import Graph
from tests.compiler.steps import assert_native, back_ends, step

MACHINES = {
    "x86-64 without AVX": ("x86_64-unknown-linux-gnu", "x86-64", ""),
    "AVX-512 on Windows": ("x86_64-pc-windows-msvc-elf", "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    "arm64": ("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
_SYMBOL = np.dtype([("name", "<u4"), ("kind", "<u2"), ("section", "<u2"), ("place", "<u8"), ("size", "<u8")])


def outside_symbols(elf):
    sections = {x.name(): x.data() for x in llvm.ObjectFileRef.from_data(elf).sections()}
    symbols, names = np.frombuffer(sections[b".symtab"], _SYMBOL), sections[b".strtab"]
    return {names[start:].split(b"\0")[0].decode() for start in symbols["name"][symbols["section"] == 0]} - {""}


def every_operator(batch):
    x, whole, index = batch["x"], batch["whole"], batch["index"]
    series = [f(x) for f in (torch.exp, torch.log, torch.tanh, torch.sigmoid, F.softplus, F.elu, F.leaky_relu)]
    exact = [f(x) for f in (torch.sqrt, torch.round, torch.floor, torch.ceil, torch.sign, torch.isnan)]
    from_c = [x[0, 0].sin(), x[0, 1].double().exp(), x[1, 0] % 3]
    others = [whole // 3, whole.to(torch.uint8) % 7, x.long(), x.argmax(1), x.prod(0), x[index], x.t().contiguous()]
    return {str(i): y for i, y in enumerate([sum(series), sum(exact), *from_c, *others])}


def learning_from_images():
    network = nn.Sequential(nn.Conv2d(2, 17, 3, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(68, 35), nn.LayerNorm(35))
    optimiser = Adam([network], max_grad_norm=0.5)

    def learn(batch):
        optimiser.minimise(-network(batch["images"]).log_softmax(1).gather(1, batch["choice"]).mean(), 0.01)
        return {}

    return learn, {"images": np.ones((33, 2, 9, 9), np.float32), "choice": np.zeros((33, 1), np.int64)}


@pytest.mark.parametrize("name", MACHINES)
def test_every_kernel_compiles_elsewhere_and_needs_only_the_functions_that_it_declares(name, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    other, functions = Machine.described(*MACHINES[name]), {}

    def collect(library, wanted):
        """Plan for the other machine, but run nothing."""
        functions.update(dict.fromkeys(wanted))
        return [idle] * len(wanted)

    idle, graph = machine.library(machine.host()).addresses([InTurn()])[0], Graph(1)
    monkeypatch.setattr(machine, "host", lambda: other._replace(triple=llvm.get_process_triple(), cpu="", features=""))
    monkeypatch.setattr(machine.Library, "addresses", collect)
    monkeypatch.setattr(program.Program, "run", lambda *_: {})
    numbers = {"x": np.ones((17, 35), np.float32), "whole": np.arange(35), "index": np.arange(3)}
    for function, inputs in ((every_operator, numbers), learning_from_images(), (graph, graph.inputs())):
        compiled = step(function)
        compiled(inputs)
        assert_native(compiled)

    kernels = [function for function in functions if not isinstance(function, Together | Assist)]
    control = [Together(other.is_x86), Assist(other.is_x86), CopyRows(12, True), CopyRows(28_224, False)]
    module = machine.module({f"f{i}": function for i, function in enumerate(kernels + control)})
    declared = {x.name for x in module.functions if x.is_declaration and not x.name.startswith("llvm.")}
    assert len(kernels) > 50
    assert declared >= {"sinf", "exp", "fmodf"}
    # LLVM copies a long row with the C library's memcpy.
    assert outside_symbols(other.target().emit_object(module)) == declared | {"memcpy"}


def without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    return "llvmlite"


def without_executable_memory(monkeypatch):
    def refuse():
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr(llvm, "check_jit_execution", refuse)
    return "executable memory"


def with_code_that_does_not_load(monkeypatch):
    def refuse(engine):
        raise RuntimeError("relocation out of range")

    monkeypatch.setattr(llvm.ExecutionEngine, "finalize_object", refuse)
    return "relocation"


def trained():
    torch.manual_seed(0)
    network, noise = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1)), torch.Generator().manual_seed(1)
    optimiser, rng = Adam([network]), np.random.default_rng(2)

    def learn(batch):
        loss = (network(batch["x"]) - torch.rand(8, 1, generator=noise)).square().mean()
        optimiser.minimise(loss, 0.01)
        return {"loss": loss}

    steps = step(learn), step(lambda batch: {"y": network(batch["x"])}, batched=True)
    x = rng.standard_normal((20, 3), np.float32)
    losses = run_in_turn([steps[0]] * 6, {"x": Rows(x, rng.integers(20, size=(6, 8)))})["loss"]
    return steps, [losses, steps[1]({"x": x})["y"], steps[1]({"x": x[:3]})["y"], flat_parameters(network)]


@pytest.mark.parametrize("obstacle", [without_llvmlite, without_executable_memory, with_code_that_does_not_load])
def test_without_native_code_training_goes_on_alike_after_one_log_line(obstacle, monkeypatch, caplog):
    steps, expected = trained()
    assert_native(*steps)

    # As in a new process.
    for name in ("_llvm", "host"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
    monkeypatch.setattr("gearstick.compiler.native.executable.library", machine.Library)
    program._say_once.cache_clear()
    cause = obstacle(monkeypatch)
    with caplog.at_level(logging.INFO, "gearstick"):
        steps, actual = trained()
    (message,) = caplog.messages
    assert "ONNX Runtime" in message and cause in message
    assert {type(x) for compiled in steps for x in back_ends(compiled)} == {Session}
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_function_that_the_c_library_lacks_does_not_end_the_process(monkeypatch):
    monkeypatch.setattr("gearstick.compiler.native.executable.library", machine.Library)
    monkeypatch.setattr(llvm, "address_of_symbol", lambda name: None if name == "sinf" else 1)
    compiled = step(lambda batch: {"y": batch["x"].sin()})
    assert_allclose(compiled({"x": np.float32([0, np.pi / 6])})["y"], [0, 0.5], atol=1e-6)
    assert [type(x) for x in back_ends(compiled)] == [Session]
