//! From an image to instructions. Every halfword is decoded, since data cannot be told from code.
//!
//! The encodings are those of the ARMv7-M and ARMv4T architecture manuals, whose names for fields
//! are kept: rd is written, rn and rm are operands, and rt is loaded or stored.

mod arm;
mod floating;
mod shortcuts;
mod thumb16;
mod thumb32;
mod thumb32_data;

use crate::device::{Core, Device};
use crate::instruction::*;
use crate::timing;

/// An encoding.
#[derive(Clone, Copy)]
struct Bits(u32);

impl Bits {
    /// Bits `high` down to `low`.
    fn field(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - high + low)
    }

    fn bit(self, at: u32) -> bool {
        self.0 >> at & 1 == 1
    }

    /// The four bits from `low` up.
    fn register(self, low: u32) -> Register {
        self.field(low + 3, low) as Register
    }
}

fn sign_extended(value: u32, bits: u32) -> u32 {
    ((value << (32 - bits)) as i32 >> (32 - bits)) as u32
}

/// A register shifted by the usual two bits of type and five of amount.
fn shifted(register: Register, kind: u32, amount: u32) -> Operand {
    match (shift(kind), amount as u8) {
        (Shift::Lsl, 0) => Operand::Register(register),
        (Shift::Ror, 0) => Operand::Shifted(register, Shift::Rrx, 1),
        (kind, 0) => Operand::Shifted(register, kind, 32),
        (kind, amount) => Operand::Shifted(register, kind, amount),
    }
}

fn shift(kind: u32) -> Shift {
    [Shift::Lsl, Shift::Lsr, Shift::Asr, Shift::Ror][kind as usize]
}

fn rotated(register: Register, amount: u32) -> Operand {
    match amount {
        0 => Operand::Register(register),
        _ => Operand::Shifted(register, Shift::Ror, amount as u8),
    }
}

impl Compute {
    fn new(op: Op, rd: Register, a: Register, b: Operand) -> Self {
        let (low, high, flags) = (Some(rd), None, SetFlags::Never);
        Self {
            op,
            low,
            high,
            a,
            b,
            c: ZERO,
            d: ZERO,
            flags,
        }
    }

    fn unary(op: Op, rd: Register, b: Operand) -> Self {
        Self::new(op, rd, ZERO, b)
    }

    fn copy(to: Register, from: Register) -> Self {
        Self::unary(Op::Mov, to, Operand::Register(from))
    }

    fn comparison(op: Op, a: Register, b: Operand) -> Self {
        Self {
            low: None,
            ..Self::new(op, ZERO, a, b).setting(true)
        }
    }

    /// With a result of 64 bits, to which those registers' old values are added if `accumulate`.
    fn long(op: Op, [low, high]: [Register; 2], [a, b]: [Register; 2], accumulate: bool) -> Self {
        let [c, d] = if accumulate { [low, high] } else { [ZERO; 2] };
        Self {
            high: Some(high),
            c,
            d,
            ..Self::new(op, low, a, Operand::Register(b))
        }
    }

    fn setting(self, flags: bool) -> Self {
        let flags = if flags {
            SetFlags::Always
        } else {
            SetFlags::Never
        };
        Self { flags, ..self }
    }
}

impl Transfer {
    fn new(load: bool, size: u8, register: Register, base: Register, offset: Operand) -> Self {
        Self {
            load,
            size,
            signed: false,
            register,
            second: None,
            base,
            offset,
            down: false,
            index: Index::Offset,
            status: None,
        }
    }

    /// By the manual's bits P, U and W.
    fn indexed(mut self, before: bool, up: bool, write_back: bool) -> Self {
        self.index = match (before, write_back) {
            (true, false) => Index::Offset,
            (true, true) => Index::Before,
            (false, _) => Index::After,
        };
        match &mut self.offset {
            Operand::Immediate(offset) if !up => *offset = offset.wrapping_neg(),
            _ => self.down = !up,
        }
        self
    }
}

impl Multiple {
    /// `before` steps the address before each word, and not after it.
    fn new(
        load: bool,
        registers: u64,
        base: Register,
        [before, up, write_back]: [bool; 3],
    ) -> Self {
        let bytes = 4 * registers.count_ones() as i16;
        let offset = if up { 0 } else { -bytes } + if before == up { 4 } else { 0 };
        // A base that is loaded keeps the loaded value.
        let write_back = write_back && !(load && registers >> base & 1 == 1);
        let write_back = i16::from(write_back) * if up { bytes } else { -bytes };
        Self {
            load,
            registers,
            base,
            offset,
            write_back,
        }
    }
}

macro_rules! into_action {
    ($($kind:ident)*) => {$(
        impl From<$kind> for Action {
            fn from(action: $kind) -> Self {
                Self::$kind(action)
            }
        }
    )*};
}
into_action!(Compute Transfer Multiple);

/// Refuses the uses of sp and pc that the manuals call unpredictable and that would need handling
/// of their own, and turns a literal's address into a constant.
fn checked(action: Action, pc_operand: u32) -> Action {
    let special = |register| register == SP || register == PC;
    match action {
        Action::Compute(Compute {
            low: Some(low),
            high: Some(high),
            ..
        }) if special(low) || special(high) || low == high => Action::Illegal,
        Action::Transfer(mut each) => {
            let moves_base = each.index != Index::Offset;
            let loads = |register| {
                each.load && (each.register == register || each.second == Some(register))
            };
            if moves_base && (each.base == PC || loads(each.base))
                || special(each.register) && (each.size < 4 || each.second.is_some())
                || each.second.into_iter().chain(each.status).any(special)
            {
                return Action::Illegal;
            }
            if let (PC, Operand::Immediate(offset)) = (each.base, each.offset) {
                each.base = ZERO;
                each.offset = Operand::Immediate((pc_operand & !3).wrapping_add(offset));
            }
            each.into()
        }
        Action::Multiple(each) if each.registers == 0 || each.base == PC => Action::Illegal,
        Action::Swap {
            loaded,
            stored,
            base,
            ..
        } if special(loaded) || stored == PC || base == PC => Action::Illegal,
        _ => action,
    }
}

/// The instruction at this offset into the image, with no regard to its neighbours.
fn decode(device: &Device, offset: usize) -> Instruction {
    let (core, address) = (device.core, device.flash_start.wrapping_add(offset as u32));
    let halfword = |at: usize| match device.image.get(at..at + 2) {
        Some(&[low, high]) => u32::from(u16::from_le_bytes([low, high])),
        _ => 0xFFFF,
    };
    let (first, second) = (halfword(offset), halfword(offset + 2));
    let mut pc_operand = address.wrapping_add(4);
    let (bytes, encoding, (action, condition)) = if !core.is_thumb() {
        let encoding = second << 16 | first;
        pc_operand = address.wrapping_add(8);
        let decoded = match offset % 4 {
            0 => arm::decode(Bits(encoding), pc_operand),
            _ => (Action::Illegal, Condition::ALWAYS),
        };
        (4, encoding, decoded)
    } else if first >= 0xE800 {
        let encoding = first << 16 | second;
        (
            4,
            encoding,
            thumb32::decode(Bits(encoding), pc_operand, core),
        )
    } else {
        (2, first, thumb16::decode(Bits(first), pc_operand, core))
    };
    let action = checked(action, pc_operand);
    // The ARM7TDMI reads this operand a cycle later, when it has fetched one more instruction.
    if let Action::Compute(Compute {
        b: Operand::ShiftedBy(..),
        ..
    }) = action
        && core == Core::Arm7tdmi
    {
        pc_operand = pc_operand.wrapping_add(4);
    }
    Instruction {
        action,
        condition,
        role: Role::Plain,
        bytes,
        cycles: timing::cycles(core, &action, bytes),
        overlap: 0,
        plain: false,
        live_flags: 0,
        pc_operand,
        encoding,
    }
}

/// `earlier` are the two instructions before it, the nearer first.
fn role(action: &Action, earlier: [Option<Action>; 2]) -> Role {
    let pops = |action: Option<Action>, register| matches!(action, Some(Action::Multiple(each)) if each.load && each.base == SP && each.has(register));
    match *action {
        Action::Branch { link: true, .. } | Action::Exchange { link: true, .. } => Role::Call,
        // ARMv4T has no blx, and calls through a pointer by `mov lr, pc` and a jump.
        _ if action.jumps() && earlier[0] == Some(Compute::copy(LR, PC).into()) => Role::Call,
        Action::Exchange { register: LR, .. } => Role::Return,
        // ARMv6-M cannot pop lr. To free more stack after that, it pops into another register.
        Action::Exchange { register, .. }
            if pops(earlier[1], register)
                && earlier[0].is_some_and(|action| action.moves_stack()) =>
        {
            Role::Return
        }
        Action::Compute(each) if each == Compute::copy(PC, LR) => Role::Return,
        Action::Transfer(Transfer {
            base: SP,
            index: Index::After,
            ..
        })
        | Action::Multiple(_)
            if action.jumps() =>
        {
            Role::Return
        }
        _ => Role::Plain,
    }
}

/// The instruction at each halfword of the image.
pub fn decode_image(device: &Device) -> Vec<Instruction> {
    let offsets = (0..device.image.len()).step_by(2);
    let mut code = Vec::from_iter(offsets.map(|offset| decode(device, offset)));
    for pc in 0..code.len() {
        let halfwords = usize::from(code[pc].bytes / 2);
        let earlier = [1, 2].map(|back| Some(code[pc.checked_sub(back * halfwords)?].action));
        code[pc].role = role(&code[pc].action, earlier);
        if let Some(next) = code.get(pc + halfwords) {
            code[pc].overlap = timing::overlap(device.core, &code[pc], next);
        }
    }
    shortcuts::find(&mut code, device);
    code
}
