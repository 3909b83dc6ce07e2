//! Decodes opcodes, as the AVR Instruction Set Manual (DS40002198) gives them.

use super::device::Device;
use super::flags::mark_plain;
use super::timing::cycles;

macro_rules! operations {
    ($($op:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op { $($op),* }
        /// By `Op as usize`.
        pub const MNEMONICS: &[&str] = &[$($name),*];
    };
}

operations! {
    Add "add" Adc "adc" Sub "sub" Sbc "sbc" Cp "cp" Cpc "cpc" And "and" Or "or" Eor "eor"
    Subi "subi" Sbci "sbci" Cpi "cpi" Andi "andi" Ori "ori" Adiw "adiw" Sbiw "sbiw"
    Com "com" Neg "neg" Inc "inc" Dec "dec" Asr "asr" Lsr "lsr" Ror "ror" Swap "swap"
    Mul "mul" Muls "muls" Mulsu "mulsu" Fmul "fmul" Fmuls "fmuls" Fmulsu "fmulsu"
    Mov "mov" Movw "movw" Ldi "ldi" Bset "bset" Bclr "bclr" Bst "bst" Bld "bld"
    Ld "ld" Ldd "ldd" Lds "lds" St "st" Std "std" Sts "sts" Push "push" Pop "pop"
    In "in" Out "out" Sbi "sbi" Cbi "cbi" Lpm "lpm" Elpm "elpm"
    Brbs "brbs" Brbc "brbc" Cpse "cpse" Sbrc "sbrc" Sbrs "sbrs" Sbic "sbic" Sbis "sbis"
    Rjmp "rjmp" Jmp "jmp" Ijmp "ijmp" Eijmp "eijmp"
    Rcall "rcall" Call "call" Icall "icall" Eicall "eicall" Ret "ret" Reti "reti"
    Nop "nop" Wdr "wdr" Break "break" Sleep "sleep" Spm "spm" Illegal ".word"
}

/// The low register of each pointer.
pub const X: u8 = 26;
pub const Y: u8 = 28;
pub const Z: u8 = 30;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub op: Op,
    /// The register that is written, stored or tested.
    pub d: u8,
    /// The second register, the pointer's low register, or a bit number.
    pub r: u8,
    /// What is added to the pointer: −1 before the access, +1 after it.
    pub step: i8,
    /// A constant, a displacement, a data address (also for I/O), or a jump's word address.
    pub k: u32,
    pub words: u8,
    /// The cycles that it takes, if a branch or skip is not taken and a load reads SRAM.
    pub cycles: u8,
    /// See `flags::mark_plain`.
    pub plain: bool,
}

impl Instruction {
    pub fn is_call(&self) -> bool {
        matches!(self.op, Op::Rcall | Op::Call | Op::Icall | Op::Eicall)
    }

    pub fn is_return(&self) -> bool {
        matches!(self.op, Op::Ret | Op::Reti)
    }
}

/// The word at a word address; flash beyond the image is erased.
pub(super) fn word_at(image: &[u8], pc: usize) -> u16 {
    let byte = |at: usize| image.get(at).copied().unwrap_or(0xFF);
    u16::from_le_bytes([byte(2 * pc), byte(2 * pc + 1)])
}

/// The instruction that starts at every word of the image.
pub(super) fn decode_image(image: &[u8], device: &Device) -> Vec<Instruction> {
    let mut code = Vec::from_iter((0..image.len().div_ceil(2)).map(|pc| decode(image, pc, device)));
    mark_plain(&mut code);
    code
}

pub fn decode(image: &[u8], pc: usize, device: &Device) -> Instruction {
    let word = word_at(image, pc);
    let (op, d, r, step, k) = fields(word, word_at(image, pc + 1), pc, device);
    let absent = match op {
        Op::Mul | Op::Muls | Op::Mulsu | Op::Fmul | Op::Fmuls | Op::Fmulsu => !device.has_mul,
        Op::Jmp | Op::Call => !device.has_jmp,
        Op::Elpm => !device.has_elpm(),
        Op::Eijmp | Op::Eicall => device.return_bytes() < 3,
        _ => false,
    };
    let op = if absent { Op::Illegal } else { op };
    let k = if op == Op::Illegal { word.into() } else { k };
    let words = 1 + u8::from(matches!(op, Op::Lds | Op::Sts | Op::Jmp | Op::Call));
    let cycles = cycles(op, step, k, device);
    Instruction {
        op,
        d,
        r,
        step,
        k,
        words,
        cycles,
        plain: false,
    }
}

/// The operation, then `d`, `r`, `step` and `k`.
type Fields = (Op, u8, u8, i8, u32);
const ILLEGAL: Fields = (Op::Illegal, 0, 0, 0, 0);

fn fields(word: u16, next: u16, pc: usize, device: &Device) -> Fields {
    use Op::*;
    let bits = |low: u32, count: u32| (word >> low & ((1 << count) - 1)) as u8;
    let (d, r) = (bits(4, 5), bits(9, 1) << 4 | bits(0, 4));
    let pair = |op| (op, d, r, 0, 0);
    let constant = |op| {
        (
            op,
            16 + bits(4, 4),
            0,
            0,
            u32::from(bits(8, 4) << 4 | bits(0, 4)),
        )
    };
    let io = |register: u8| u32::from(device.io_start()) + u32::from(register);
    let relative = |offset: i16| {
        let target = pc as i64 + 1 + i64::from(offset);
        target.rem_euclid(device.flash_bytes as i64 / 2) as u32
    };
    match word >> 12 {
        0x0 if word == 0 => (Nop, 0, 0, 0, 0),
        0x0 => match bits(8, 4) {
            0 => ILLEGAL,
            1 => (Movw, 2 * bits(4, 4), 2 * bits(0, 4), 0, 0),
            2 => (Muls, 16 + bits(4, 4), 16 + bits(0, 4), 0, 0),
            3 => {
                let op = [Mulsu, Fmul, Fmuls, Fmulsu][usize::from(bits(7, 1) << 1 | bits(3, 1))];
                (op, 16 + bits(4, 3), 16 + bits(0, 3), 0, 0)
            }
            _ => pair([Cpc, Sbc, Add][usize::from(bits(10, 2)) - 1]),
        },
        0x1 => pair([Cpse, Cp, Sub, Adc][usize::from(bits(10, 2))]),
        0x2 => pair([And, Eor, Or, Mov][usize::from(bits(10, 2))]),
        0x3..=0x7 => constant([Cpi, Sbci, Subi, Ori, Andi][usize::from(word >> 12) - 3]),
        0x8 | 0xA => {
            let offset = bits(13, 1) << 5 | bits(10, 2) << 3 | bits(0, 3);
            let op = [[Ld, Ldd], [St, Std]][usize::from(bits(9, 1))][usize::from(offset > 0)];
            (op, d, if bits(3, 1) == 1 { Y } else { Z }, 0, offset.into())
        }
        0x9 => match bits(8, 4) {
            0..=3 => transfer(bits(9, 1) == 1, d, bits(0, 4), next),
            4 | 5 => single(word, d, next),
            6 | 7 => {
                let k = bits(6, 2) << 4 | bits(0, 4);
                (
                    [Adiw, Sbiw][usize::from(bits(8, 1))],
                    24 + 2 * bits(4, 2),
                    0,
                    0,
                    k.into(),
                )
            }
            8..=11 => {
                let op = [Cbi, Sbic, Sbi, Sbis][usize::from(bits(8, 2))];
                (op, 0, bits(0, 3), 0, io(bits(3, 5)))
            }
            _ => pair(Mul),
        },
        0xB => (
            [In, Out][usize::from(bits(11, 1))],
            d,
            0,
            0,
            io(bits(9, 2) << 4 | bits(0, 4)),
        ),
        0xC | 0xD => {
            let op = [Rjmp, Rcall][usize::from(bits(12, 1))];
            (op, 0, 0, 0, relative((word << 4) as i16 >> 4))
        }
        0xE => constant(Ldi),
        _ if bits(11, 1) == 0 => {
            let op = [Brbs, Brbc][usize::from(bits(10, 1))];
            (op, 0, bits(0, 3), 0, relative((word << 6) as i16 >> 9))
        }
        _ if bits(3, 1) == 1 => ILLEGAL,
        _ => (
            [Bld, Bst, Sbrc, Sbrs][usize::from(bits(9, 2))],
            d,
            bits(0, 3),
            0,
            0,
        ),
    }
}

/// Opcodes 0x9000 to 0x93FF. Some XMEGAs' `xch`, `las`, `lac` and `lat` are not modelled.
fn transfer(store: bool, d: u8, mode: u8, next: u16) -> Fields {
    use Op::*;
    let pick = |loading, storing| if store { storing } else { loading };
    let step = [0, 1, -1, 0][usize::from(mode & 3)];
    match mode {
        0 => (pick(Lds, Sts), d, 0, 0, next.into()),
        1 | 2 => (pick(Ld, St), d, Z, step, 0),
        4 | 5 if !store => (Lpm, d, Z, step, 0),
        6 | 7 if !store => (Elpm, d, Z, (mode & 1) as i8, 0),
        9 | 10 => (pick(Ld, St), d, Y, step, 0),
        12..=14 => (pick(Ld, St), d, X, step, 0),
        15 => (pick(Pop, Push), d, 0, 0, 0),
        _ => ILLEGAL,
    }
}

/// Opcodes 0x9400 to 0x95FF. Some XMEGAs' `des` is not modelled.
fn single(word: u16, d: u8, next: u16) -> Fields {
    use Op::*;
    let far = u32::from(d << 1 | (word & 1) as u8) << 16 | u32::from(next);
    let op = match (word & 15, d) {
        (0, _) => Com,
        (1, _) => Neg,
        (2, _) => Swap,
        (3, _) => Inc,
        (5, _) => Asr,
        (6, _) => Lsr,
        (7, _) => Ror,
        (10, _) => Dec,
        (8, 0..8) => return (Bset, 0, d, 0, 0),
        (8, 8..16) => return (Bclr, 0, d - 8, 0, 0),
        (8, 16) => Ret,
        (8, 17) => Reti,
        (8, 24) => Sleep,
        (8, 25) => Break,
        (8, 26) => Wdr,
        (8, 28) => return (Lpm, 0, Z, 0, 0),
        (8, 29) => return (Elpm, 0, Z, 0, 0),
        (8, 30 | 31) => Spm,
        (9, 0) => Ijmp,
        (9, 1) => Eijmp,
        (9, 16) => Icall,
        (9, 17) => Eicall,
        (12 | 13, _) => return (Jmp, 0, 0, 0, far),
        (14 | 15, _) => return (Call, 0, 0, 0, far),
        _ => Illegal,
    };
    (op, d, 0, 0, 0)
}
