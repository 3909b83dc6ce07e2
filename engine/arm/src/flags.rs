//! Which flags an operation reads and writes.

use crate::instruction::*;

pub fn adds(op: Op) -> bool {
    matches!(
        op,
        Op::Add | Op::Adc | Op::Sub | Op::Sbc | Op::Rsb | Op::Rsc
    )
}

fn saturates(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        MulHalves { long: false, .. }
            | MulWordHalf { .. }
            | MulDual { long: false, .. }
            | Saturate { .. }
            | SaturatingAdd { .. }
    )
}

/// The flags that an operation takes in. Q is sticky.
pub fn flags_read(op: Op) -> u32 {
    match op {
        Op::Adc | Op::Sbc | Op::Rsc => C,
        Op::Sel => GE,
        _ if saturates(op) => Q,
        _ => 0,
    }
}

/// `sets` says whether `Compute::flags` applies.
pub fn flags_written(compute: &Compute, sets: bool) -> u32 {
    match (compute.op, compute.b) {
        (
            Op::Parallel {
                overflow: Overflow::Wrap,
                ..
            },
            _,
        ) => GE,
        (op, _) if saturates(op) => Q,
        _ if !sets => 0,
        (op, _) if adds(op) => N | Z | C | V,
        (_, Operand::Immediate(_) | Operand::Register(_)) => N | Z,
        _ => N | Z | C,
    }
}
