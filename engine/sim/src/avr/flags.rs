//! Finds the instructions of whose flags only the carry can be read.

use super::alu::{C, H, N, SIGN, V, Z};
use super::decode::{Instruction, Op};

/// The flags that an instruction reads and those that it writes, if `execute::plain` can run it.
fn effect(op: Op) -> Option<(u8, u8)> {
    use Op::*;
    let logic = Z | N | V | SIGN;
    Some(match op {
        Add | Sub => (0, logic | C | H),
        Adc | Sbc => (C, logic | C | H),
        And | Eor => (0, logic),
        Mul => (0, C | Z),
        Mov | Movw | Ldi => (0, 0),
        _ => return None,
    })
}

/// Sets `Instruction::plain`. Any other kind of instruction is taken to read all flags: even a
/// load may, through a pointer to the status register.
pub fn mark_plain(code: &mut [Instruction]) {
    // The flags that may be read before they are next written. Each of these kinds is one word.
    let mut live = u8::MAX;
    // The last instruction is left out, so that a plain one always has another after it.
    for instruction in code.iter_mut().rev().skip(1) {
        let Some((read, written)) = effect(instruction.op) else {
            live = u8::MAX;
            continue;
        };
        instruction.plain = written & live & !C == 0;
        // After `sbc`, Z is set only if it was set before.
        let passed = if instruction.op == Op::Sbc { Z } else { 0 };
        live = live & (!written | passed) | read;
    }
}
