//! What can be settled before the code runs: which instructions are plain, and which set flags
//! that nothing reads.

use crate::device::Device;
use crate::flags::{adds, flags_read, flags_written};
use crate::instruction::*;
use crate::timing::DataTime;

/// Sets `Instruction::plain` and `Instruction::live_flags`.
pub fn find(code: &mut [Instruction], device: &Device) {
    // The flags that may be read from each instruction on, before they are set again.
    let mut live = vec![NZCV; code.len() + 2];
    for pc in (0..code.len()).rev() {
        let next = pc + usize::from(code[pc].bytes / 2);
        code[pc].plain = next < code.len() && is_plain(&code[pc], device);
        if let Action::Compute(compute) = &code[pc].action {
            code[pc].live_flags =
                flags_written(compute, compute.flags != SetFlags::Never) & live[next] & NZCV;
        }
        live[pc] = live_before(&code[pc], live[next]);
    }
}

fn is_plain(instruction: &Instruction, device: &Device) -> bool {
    match instruction.action {
        Action::Branch { target, link } => !link && device.flash_word(target).is_some(),
        action if action.jumps() || action.moves_stack() => false,
        _ if instruction.condition != Condition::ALWAYS => false,
        Action::Compute(compute) => DataTime::of(device.core, &compute).is_none(),
        Action::Transfer(transfer) => transfer.second.is_none() && transfer.status.is_none(),
        _ => false,
    }
}

/// Every flag counts as read at a jump or a condition. So it does at a store, which may raise a
/// board's trigger, after which a power model sees the flags change.
fn live_before(instruction: &Instruction, after: u32) -> u32 {
    let shifts_carry_in = |operand| matches!(operand, Operand::Shifted(_, Shift::Rrx, _));
    match instruction.action {
        action if action.jumps() || instruction.condition != Condition::ALWAYS => NZCV,
        Action::Compute(compute) => {
            let operands = [compute.a, compute.b.registers()[0]];
            if operands.contains(&APSR) || shifts_carry_in(compute.b) {
                return NZCV;
            }
            let replaced = match compute.flags {
                SetFlags::Never => 0,
                _ if adds(compute.op) => NZCV,
                _ => N | Z,
            };
            after & !replaced | flags_read(compute.op)
        }
        Action::Transfer(transfer) if transfer.load && !shifts_carry_in(transfer.offset) => after,
        Action::Multiple(Multiple { load: true, .. }) | Action::Nop => after,
        _ => NZCV,
    }
}
