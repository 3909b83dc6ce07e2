"""ARM results agree with Unicorn, and the ARM7TDMI's results and cycles with mGBA."""

import itertools
from pathlib import Path

import arm_oracles
import numpy as np
import pytest
from arm_oracles import random_programs
from arm_oracles.images import CORES, assemble, awkward_words, build
from arm_oracles.peers import Unicorn, build_mgba, run_mgba


def compiled(core, level):
    return build(core, level, Path(arm_oracles.__file__).with_name("compiled.c"))


@pytest.fixture(scope="module")
def mgba(tmp_path_factory):
    return build_mgba(tmp_path_factory.mktemp("mgba"))


def assert_same(ours, theirs, what):
    wrong = np.argwhere(ours.view("<u4") != theirs.copy().view("<u4"))
    assert not len(wrong), f"(lane, word) {wrong[:4].tolist()} differ after {what}"


@pytest.mark.parametrize("core", CORES)
def test_random_programs_agree_with_unicorn(core, seed=1):
    image, bodies = random_programs.functions(core, seed)
    unicorn = Unicorn(image)
    for number, (name, body) in enumerate(bodies.items()):
        rows = random_programs.blocks(core, [seed, number], 20)
        assert_same(image.run(rows, name)[0], unicorn.run(rows, name), body)


@pytest.mark.parametrize("core", ["arm7tdmi", "cortex-m3"])
def test_a_flag_lasts_until_it_is_read_or_set_again(core):
    """The engine does not compute flags that nothing reads, so every setter is tried before every reader."""
    setters = ["adds r2, r0, r1", "sbcs r2, r0, r1", "lsls r2, r0, #3", "ands r2, r0, #0xF0000000"]
    between = ["nop", "ldr r2, [sp]", "eors r2, r0, r1", "lsrs r2, r0, r1", "adds r2, r1, r1", "b 0f; 0:"]
    between += ["it mi; addsmi r2, r1, r1"]
    readers = ["adc r3, r0, r1", "rrx r3, r0", "mrs r3, apsr; lsr r3, #28", "it hi; movhi r3, r0"]
    readers += ["bvs 1f; mov r3, r0; 1:"]
    bodies = ["; ".join(each) for each in itertools.product(setters, between, readers)]
    around = "f{}: ldm sp, {{r0-r3}}; cmp r2, r3; {}; cmp r0, r0; str r3, [sp]; bx lr"
    image = assemble(core, "\n".join(around.format(*each) for each in enumerate(bodies)))
    unicorn, rows = Unicorn(image), awkward_words(np.random.default_rng(3), (24, 4)).view(np.uint8)
    for number, body in enumerate(bodies):
        assert_same(image.run(rows, f"f{number}")[0], unicorn.run(rows, f"f{number}"), body)


def test_random_programs_agree_with_mgba(mgba, seed=2):
    image, bodies = random_programs.functions("arm7tdmi", seed, tuple(random_programs.ARM7TDMI_ONLY))
    calls = [(name, random_programs.blocks("arm7tdmi", [seed, at], 40)) for at, name in enumerate(bodies)]
    for (name, rows), (blocks, cycles) in zip(calls, run_mgba(mgba, image, calls), strict=True):
        ours = image.run(rows, name)
        assert_same(ours[0], blocks, bodies[name])
        assert ours[1].tolist() == cycles.tolist(), bodies[name]


@pytest.mark.parametrize("level", ["-O2", "-Os"])
@pytest.mark.parametrize("core", CORES)
def test_compiled_code_agrees(core, level, mgba):
    image, rows = compiled(core, level), awkward_words(np.random.default_rng(3), (140, 32)).view(np.uint8)
    blocks, cycles = image.run(rows)
    assert len(set(cycles)) > 100, "the lanes diverge"
    assert_same(blocks, Unicorn(image).run(rows), level)
    if core == "arm7tdmi":
        assert cycles.tolist() == run_mgba(mgba, image, [("f", rows)])[0][1].tolist()
