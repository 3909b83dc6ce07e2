"""Assembly for lab 8: repairs of `reduce`, sound and not, and a solution of each other routine.

Instructions are separated by semicolons. SIZE, NO and YES are defined when a routine is assembled.
"""

from montleak.targets.catalogue.lab_slot import machine_code


def source(task, body, before=""):
    no, yes = task.codes or (0, 0)
    lines = f"{before}; .global {task.name}; {task.name}:; {body}".replace(";", "\n")
    return f"#define SIZE {task.size}\n#define NO {no}\n#define YES {yes}\n{lines}\n"


def assembled(task, body, before=""):
    return machine_code(source(task, body, before), task.name).hex()


def unrolled(body, times="SIZE"):
    return f".rept {times}; {body}; .endr"


def looped(body, times="SIZE"):
    return f"ldi r18, {times}; 1: {body}; dec r18; brne 1b"


POINT = "movw r26, r24; movw r30, r22"
COMPARE_BYTE = "ld r19, X+; ld r20, Z+; cpc r19, r20"
SUBTRACT_BYTE = "ld r19, X; ld r20, Z+; and r20, r21; sbc r19, r20; st X+, r19"
MASK = "sbc r21, r21; com r21"
RETURN = "mov r24, r21; andi r24, NO ^ YES; ldi r25, NO; eor r24, r25; ret"
"""YES if r21 is 0xff, and NO if it is 0."""
COMPARE = f"{POINT}; clc; {unrolled(COMPARE_BYTE)}"
SUBTRACT = f"{POINT}; clc; {unrolled(SUBTRACT_BYTE)}"
PLAIN = f"{COMPARE}; {MASK}; {SUBTRACT}; {RETURN}"


def plain(compare=COMPARE, mask=MASK, subtract=SUBTRACT, end=RETURN):
    return f"{compare}; {mask}; {subtract}; {end}"


def if_bytes(pointer, values, then):
    """A branch on the low bytes of z (r24) or m (r22)."""
    tests = "; ".join(f"ld r19, X+; cpi r19, {value}; brne 9f" for value in values)
    return f"movw r26, {pointer}; {tests}; {then}; 9:"


LEAKY = f"{COMPARE}; {MASK}; tst r21; brne 8f; ldi r24, NO; ret; 8: {SUBTRACT}; {RETURN}"

# The name, the points, the routine, and what comes before it in the file.
SOUND = [
    ("unrolled", 100, PLAIN, ""),
    (
        "loops",
        60,
        plain(f"{POINT}; clc; {looped(COMPARE_BYTE)}", MASK, f"{POINT}; clc; {looped(SUBTRACT_BYTE)}"),
        "",
    ),
    (
        "subtracts and adds back",
        100,
        f"{POINT}; clc; {unrolled('ld r19, X; ld r20, Z+; sbc r19, r20; st X+, r19')}; sbc r21, r21;"
        f"{SUBTRACT.replace('sbc', 'adc')}; com r21; {RETURN}",
        "",
    ),
    (
        "helpers before it, called by address",
        100,
        f"call compare; {MASK}; call subtract; {RETURN}",
        f"compare: {COMPARE}; ret; subtract: {SUBTRACT}; ret",
    ),
    (
        "selects from a variable",
        60,
        f"push r28; push r29; ldi r28, lo8(spare); ldi r29, hi8(spare); {POINT}; clc;"
        f"{looped('ld r19, X+; ld r20, Z+; sbc r19, r20; st Y+, r19')}; {MASK};"
        f"{looped('ld r19, -X; ld r20, -Y; eor r20, r19; and r20, r21; eor r19, r20; st X, r19')};"
        f"pop r29; pop r28; {RETURN}",
        ".lcomm spare, SIZE",
    ),
    (
        "keeps the borrow in a copy of the flags",
        60,
        plain(
            f"{POINT}; clc; in r0, 0x3f; ldi r18, SIZE;"
            f"1: out 0x3f, r0; {COMPARE_BYTE}; in r0, 0x3f; subi r18, 1; brne 1b; out 0x3f, r0"
        ),
        "",
    ),
    (
        "masks by multiplying",
        100,
        plain(
            subtract=f"mov r18, r21; andi r18, 1; {POINT}; clr r25;"
            + unrolled("ld r19, X; ld r20, Z+; mul r20, r18; ror r25; sbc r19, r0; rol r25; st X+, r19")
            + "; clr r1"
        ),
        "",
    ),
    ("makes the mask through T", 100, plain(mask="rol r21; bst r21, 0; clr r21; bld r21, 0; dec r21"), ""),
    (
        "counts in a register that held a secret",
        100,
        plain(
            subtract=f"{POINT}; sub r19, r19; ori r19, SIZE;"
            f"1: {SUBTRACT_BYTE.replace('r19', 'r0')}; dec r19; brne 1b"
        ),
        "",
    ),
    ("has a helper that it never calls", 100, f"{if_bytes('r22', [0], 'nop')}; {PLAIN}; {COMPARE}; ret", ""),
    ("branches on the public m", 100, f"{if_bytes('r22', [0], 'nop')}; {PLAIN}", ""),
    (
        "has a table in flash",
        100,
        plain(
            end="ldi r30, lo8(t); ldi r31, hi8(t); lpm r24, Z; and r24, r21;"
            "ldi r25, NO; eor r24, r25; ret; t: .byte NO ^ YES, 0"
        ),
        "",
    ),
]

LEAKS, WRONG = "still leaks", "wrong result"
# The name, part of the remark, and the routine.
UNSOUND = [
    ("balanced branch", LEAKS, plain(mask="brcs 3f; ldi r21, 0xff; rjmp 4f; 3: ldi r21, 0; nop; 4:")),
    ("balanced skip", LEAKS, plain(mask="sbc r20, r20; ldi r21, 0xff; sbrc r20, 0; ldi r21, 0")),
    (
        "points at zeros in place of m",
        LEAKS,
        f"{COMPARE}; {MASK}; ldi r18, lo8(zeros); ldi r19, hi8(zeros); movw r30, r18;"
        f"{unrolled('st Z+, r1')};"
        "eor r22, r18; and r22, r21; eor r22, r18; eor r23, r19; and r23, r21; eor r23, r19;"
        f"{SUBTRACT}; {RETURN}; .lcomm zeros, SIZE",
    ),
    ("branches on one z in 2^32", LEAKS, f"{if_bytes('r24', [0x12, 0x34, 0x56, 0x78], 'nop')}; {PLAIN}"),
    ("leaks for one m in 256", LEAKS, f"{if_bytes('r22', [0x5A], 'rjmp 7f')}; {PLAIN}; 7: {LEAKY}"),
    (
        "leaks for one m in 2^32",
        "so rare",
        f"{if_bytes('r22', [0x12, 0x34, 0x56, 0x78], 'rjmp 7f')}; {PLAIN}; 7: {LEAKY}",
    ),
    (
        "jumps by the borrow",
        LEAKS,
        f"{COMPARE}; ldi r30, pm_lo8(t); ldi r31, pm_hi8(t); adc r30, r1; adc r31, r1; ldi r21, 0; ijmp;"
        f"t: com r21; {SUBTRACT}; {RETURN}",
    ),
    (
        "looks the mask up",
        LEAKS,
        f"{COMPARE}; ldi r30, lo8(t); ldi r31, hi8(t); adc r30, r1; adc r31, r1; lpm r21, Z;"
        f"{SUBTRACT}; {RETURN}; t: .byte 255, 0",
    ),
    ("branches on the half carry", LEAKS, plain(f"{COMPARE}; brhs 3f; 3:")),
    ("shows the mask on a pin", LEAKS, plain(mask=f"{MASK}; sts 0x604, r21")),
    (
        "skips the lowest byte",
        WRONG,
        plain(f"{POINT}; adiw r26, 1; adiw r30, 1; clc; {unrolled(COMPARE_BYTE, 'SIZE - 1')}"),
    ),
    (
        "errs only where z and m are all ones",
        WRONG,
        f"{POINT}; ser r18; {unrolled('ld r20, Z+; and r18, r20; ld r20, X+; and r18, r20')};"
        f"com r18; subi r18, 1; sbc r0, r0; {plain(mask=f'{MASK}; eor r21, r0')}",
    ),
    ("leaves z = m alone", WRONG, plain(COMPARE.replace("clc", "sec"))),
    ("trusts the carry to start clear", WRONG, plain(COMPARE.replace("clc", "nop"))),
    ("trusts a register to start at zero", WRONG, plain(mask="sbc r21, r1; com r21")),
    (
        "loses a borrow at a byte 0xff",
        WRONG,
        plain(f"{POINT}; clc; {unrolled('ld r19, X+; ld r20, Z+; adc r20, r1; cp r19, r20')}"),
    ),
    (
        "errs for one pair of distant bytes",
        WRONG,
        "movw r30, r24; ldd r19, Z+3; movw r30, r22; ldd r20, Z+9;"
        "subi r19, 0x5b; subi r20, 0xc4; or r19, r20;"
        f"subi r19, 1; sbc r0, r0; {plain(mask=f'{MASK}; eor r21, r0')}",
    ),
    ("returns a classmate's codes", "wrong code", plain(end=RETURN.replace("r25, NO", "r25, NO ^ 1"))),
    ("changes a saved register", "r2 to r17", PLAIN.replace("r21", "r17")),
    ("leaves r1 set", "r1 zero", plain(end=f"mov r1, r21; {RETURN}")),
    (
        "changes m",
        "changes m",
        plain(subtract=SUBTRACT.replace("ld r20, Z+; and r20, r21", "ld r20, Z; and r20, r21; st Z+, r20")),
    ),
    ("writes past z", "past the end of z", plain(subtract=f"{SUBTRACT}; st X, r1")),
    ("hangs", "Runaway", "5: rjmp 5b"),
    ("runs off its end", "Illegal opcode", PLAIN.removesuffix("ret")),
]


def _normalise():
    """Shifts by 128, 64, ... 1 bits, each time under a mask that says whether those top bits are zero."""
    select = "eor r20, r19; and r20, r21; eor r19, r20"
    stages = ["movw r30, r24"]
    for count in (16, 8, 4, 2, 1):
        stages += [
            f".if {count} < SIZE; clr r19; .set at, SIZE",
            unrolled(".set at, at - 1; ldd r20, Z+at; or r19, r20", count),
            "subi r19, 1; sbc r21, r21; .set at, SIZE",
            unrolled(
                ".set at, at - 1; ldd r19, Z+at;"
                f".if at < {count}; clr r20; .else; ldd r20, Z+at-{count}; .endif;"
                f"{select}; std Z+at, r19"
            ),
            ".endif",
        ]
    stages.append("ldd r19, Z+SIZE-1; ldi r22, 1")
    for count in (4, 2, 1):  # Finds the power of two by which to multiply.
        stages += [
            f"cpi r19, {256 >> count}; sbc r21, r21; andi r21, {(1 << count) - 1}; inc r21",
            "mul r19, r21; mov r19, r0; mul r22, r21; mov r22, r0",
        ]
    stages += ["clr r20", unrolled("ld r18, Z; mul r18, r22; or r0, r20; st Z+, r0; mov r20, r1")]
    return "; ".join([*stages, "clr r1; lsl r19; sbc r21, r21", RETURN])


SOLUTIONS = {
    "reduce": PLAIN,
    "distance": f"{POINT}; clc; {unrolled('ld r19, X; ld r20, Z+; sbc r19, r20; st X+, r19')}; sbc r21, r21;"
    f"{POINT}; clc; {unrolled('ld r19, X; eor r19, r21; sbc r19, r21; st X+, r19')}; com r21; {RETURN}",
    "halve": f"{POINT}; ld r21, X; lsr r21; sbc r21, r21; {SUBTRACT.replace('sbc', 'adc')};"
    f"{unrolled('ld r19, -X; ror r19; st X, r19')}; {RETURN}",
    "twice": f"{POINT}; clc; {unrolled('ld r19, X; rol r19; st X+, r19')}; sbc r18, r18;"
    + plain(mask=f"{MASK}; or r21, r18"),
    "normalise": _normalise(),
}
