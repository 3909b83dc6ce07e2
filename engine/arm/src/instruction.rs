//! The one form into which the ARM, Thumb and Thumb-2 instruction sets are decoded.

use montleak_sim::core::schedule::Group;

/// r0 to r15 are 0 to 15, and the constants below name the rest.
pub type Register = u8;
/// A `Group` holds the stack pointer, which its lanes share.
pub const SP: Register = 13;
pub const LR: Register = 14;
/// Reads as `Instruction::pc_operand`.
pub const PC: Register = 15;
/// s0 to s31 start here. dn is s(2n) and s(2n + 1).
pub const S0: Register = 16;
pub const FPSCR: Register = 48;
/// The flags: `N`, `Z`, `C`, `V`, `Q` and `GE`.
pub const APSR: Register = 49;
/// These four only keep what is written to them, since there are no interrupts.
pub const PRIMASK: Register = 50;
pub const BASEPRI: Register = 51;
pub const FAULTMASK: Register = 52;
pub const CONTROL: Register = 53;
/// Always zero. It stands for an operand that an instruction does not have.
pub const ZERO: Register = 54;
pub const REGISTERS: usize = 55;

pub const N: u32 = 1 << 31;
pub const Z: u32 = 1 << 30;
pub const C: u32 = 1 << 29;
pub const V: u32 = 1 << 28;
pub const NZCV: u32 = N | Z | C | V;
pub const Q: u32 = 1 << 27;
pub const GE: u32 = 0xF << 16;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub action: Action,
    /// An IT block overrides it: see `condition_in`.
    pub condition: Condition,
    /// Whether it enters or leaves a function, if its condition holds.
    pub role: Role,
    pub bytes: u8,
    /// With the quickest operands, and without a jump's refill or a neighbour's overlap.
    pub cycles: u8,
    /// What it adds to the cycles of the instruction after it, which may be negative.
    pub overlap: i8,
    /// Outside an IT block, it may be left to `execute::run_plain`.
    pub plain: bool,
    /// Of the flags that it sets outside an IT block, those that may be read before the next
    /// instruction that sets them.
    pub live_flags: u32,
    /// What r15 reads as.
    pub pc_operand: u32,
    /// A 32-bit Thumb instruction has its first halfword on top.
    pub encoding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Call,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Action {
    Compute(Compute),
    Transfer(Transfer),
    Multiple(Multiple),
    /// swp: loads `loaded` from the address in `base`, and stores `stored` there.
    Swap {
        loaded: Register,
        stored: Register,
        base: Register,
        size: u8,
    },
    /// To a byte address. With `link`, lr gets the address to return to.
    Branch {
        target: u32,
        link: bool,
    },
    /// cbz if `zero`, and cbnz if not.
    CompareBranch {
        register: Register,
        zero: bool,
        target: u32,
    },
    /// bx and blx.
    Exchange {
        register: Register,
        link: bool,
    },
    /// tbb and tbh: jumps ahead by twice the table's entry, of `size` bytes.
    Table {
        base: Register,
        index: Register,
        size: u8,
    },
    /// With the first value of `Pipeline::it`.
    IfThen(u8),
    Nop,
    /// The core has no such instruction.
    Illegal,
    /// The core has it, and the simulator has not.
    Unimplemented,
}

/// `high:low = op(a, b, c, d)`. A write to `PC` is a jump.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compute {
    pub op: Op,
    /// None for a comparison.
    pub low: Option<Register>,
    pub high: Option<Register>,
    pub a: Register,
    pub b: Operand,
    /// A multiplication's accumulator, and the high word of a long one's.
    pub c: Register,
    pub d: Register,
    pub flags: SetFlags,
}

/// When N, Z, C and V are set. An addition or subtraction sets all four. Any other operation sets N
/// and Z by its result, and C as its `Operand` says. Q and GE do not depend on this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetFlags {
    Never,
    Always,
    OutsideIt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    /// Leaves C alone.
    Immediate(u32),
    /// An immediate whose top bit goes to C.
    Rotated(u32),
    /// Leaves C alone.
    Register(Register),
    /// By 1 to 32. The last bit that is shifted out goes to C.
    Shifted(Register, Shift, u8),
    /// By the low byte of the second register. A shift by 0 leaves C alone.
    ShiftedBy(Register, Shift, Register),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Lsl,
    Lsr,
    Asr,
    Ror,
    /// Right by one, with C shifted in.
    Rrx,
}

/// What is computed from `a`, `b`, `c` and `d`. A *half* is 16 bits, signed unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    Mov,
    Mvn,
    And,
    Bic,
    Orr,
    Orn,
    Eor,
    Add,
    Adc,
    Sub,
    Sbc,
    Rsb,
    Rsc,
    /// `low = a` and `high = b`.
    MovePair,
    /// These bits of `b`, and the others of `a`: bfi, movt, pkhbt, msr.
    Insert(u32),
    /// `a` plus the low bits of `b`, extended: uxtb, sxtah, ubfx.
    Extend {
        bits: u8,
        signed: bool,
    },
    /// The same from a byte to a half, in each half: uxtab16.
    ExtendBytes {
        signed: bool,
    },
    /// These five take `b`.
    Clz,
    Rbit,
    Rev,
    Rev16,
    Revsh,
    /// `c + a × b`.
    Mul,
    /// `c − a × b`.
    Mls,
    /// `d:c + a × b`.
    MulLong {
        signed: bool,
    },
    /// `c + d + a × b`.
    Umaal,
    /// `c` plus a half of `a` times a half of `b`: smlabb. Sets Q. If `long`, `d:c` and no Q.
    MulHalves {
        a_top: bool,
        b_top: bool,
        long: bool,
    },
    /// `c` plus the top 32 bits of `a` times a half of `b`: smlawb. Sets Q.
    MulWordHalf {
        b_top: bool,
    },
    /// `c` plus the product of the low halves, plus or minus that of the high halves: smlad.
    /// `exchange` swaps the halves of `b`. Sets Q. If `long`, `d:c` and no Q.
    MulDual {
        exchange: bool,
        subtract: bool,
        long: bool,
    },
    /// The top word of `c:0 ± a × b`, signed: smmla.
    MulHigh {
        subtract: bool,
        round: bool,
    },
    /// `a / b`, and 0 if `b` is.
    Div {
        signed: bool,
    },
    /// `c` plus the distances between the bytes of `a` and of `b`.
    Usad8,
    /// uadd16 and its kin.
    Parallel {
        parts: Parts,
        signed: bool,
        overflow: Overflow,
    },
    /// Each byte from `a` if its GE flag is set, or else from `b`.
    Sel,
    /// The signed `b`, or each of its halves, limited to this many bits: ssat, usat16. Sets Q.
    Saturate {
        bits: u8,
        signed: bool,
        halves: bool,
    },
    /// `a ± b` or `a ± 2b`, saturated: qadd. Sets Q.
    SaturatingAdd {
        subtract: bool,
        double: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    Add8,
    Sub8,
    Add16,
    Sub16,
    /// With the halves of `b` swapped: adds the high halves and subtracts the low, or the reverse.
    Asx,
    Sax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// And sets GE.
    Wrap,
    Saturate,
    Halve,
}

/// A load or store of one register or two. A load of `PC` is a jump. A literal's address is an
/// immediate offset from `ZERO`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub load: bool,
    /// 1, 2 or 4 bytes.
    pub size: u8,
    pub signed: bool,
    pub register: Register,
    /// For the word after it.
    pub second: Option<Register>,
    pub base: Register,
    pub offset: Operand,
    /// The offset is subtracted. Never for an immediate, which is negative instead.
    pub down: bool,
    pub index: Index,
    /// strex sets this register to 0, for success.
    pub status: Option<Register>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// The address is base + offset.
    Offset,
    /// The same, and it is written back to the base.
    Before,
    /// The address is the base, to which the offset is added afterwards.
    After,
}

/// A load or store of consecutive words, the lowest register at the lowest address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiple {
    pub load: bool,
    /// One bit a register.
    pub registers: u64,
    pub base: Register,
    /// From the base to the lowest address.
    pub offset: i16,
    /// What is added to the base, if anything.
    pub write_back: i16,
}

impl Multiple {
    pub fn each(&self) -> impl Iterator<Item = Register> + use<> {
        montleak_sim::core::lanes::each(self.registers.into()).map(|number| number as Register)
    }

    pub fn has(&self, register: Register) -> bool {
        self.registers >> register & 1 == 1
    }
}

impl Operand {
    /// The register that is shifted and the one that says how far, or `ZERO`.
    pub fn registers(self) -> [Register; 2] {
        match self {
            Self::Immediate(_) | Self::Rotated(_) => [ZERO, ZERO],
            Self::Register(register) | Self::Shifted(register, ..) => [register, ZERO],
            Self::ShiftedBy(register, _, amount) => [register, amount],
        }
    }
}

/// The manual's number for a condition, from 0 for `eq` to 14 for always.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition(pub u8);

impl Condition {
    pub const ALWAYS: Self = Self(14);

    /// Bit i says whether it holds when the flags NZCV spell i.
    #[inline]
    pub fn truth_table(self) -> u32 {
        let [n, z, c, v] = [0xFF00, 0xF0F0, 0xCCCC, 0xAAAA];
        let even: u32 =
            [z, c, n, v, c & !z, !(n ^ v), !(n ^ v) & !z, !0][usize::from(self.0 >> 1 & 7)];
        (if self.0 & 1 == 0 { even } else { !even }) & 0xFFFF
    }

    #[inline]
    pub fn holds(self, apsr: u32) -> bool {
        self.truth_table() >> (apsr >> 28) & 1 == 1
    }

    /// The flags that it reads.
    pub fn flags(self) -> u32 {
        [Z, C, N, V, C | Z, N | V, N | V | Z, 0][usize::from(self.0 >> 1 & 7)]
    }
}

/// What one instruction leaves for the next. It is kept in `Group::context`.
#[derive(Clone, Copy, Default)]
pub struct Pipeline {
    /// The manual's ITSTATE: the condition above, and what is left of the block below. 0 outside.
    pub it: u8,
    /// The `Instruction::overlap` of the one before.
    pub overlap: i8,
}

impl Pipeline {
    #[inline]
    pub fn of(group: &Group) -> Self {
        Self {
            it: group.context as u8,
            overlap: (group.context >> 8) as i8,
        }
    }

    #[inline]
    pub fn context(self) -> u32 {
        u32::from(self.overlap as u8) << 8 | u32::from(self.it)
    }

    /// `it` for the next instruction.
    #[inline]
    pub fn next_it(self) -> u8 {
        if self.it & 7 == 0 {
            0
        } else {
            self.it & 0xE0 | self.it << 1 & 0x1F
        }
    }
}

impl Instruction {
    /// The condition under which this group runs it.
    #[inline]
    pub fn condition_in(&self, group: &Group) -> Condition {
        match Pipeline::of(group).it {
            0 => self.condition,
            it => Condition(it >> 4),
        }
    }
}

impl SetFlags {
    #[inline]
    pub fn applies_in(self, group: &Group) -> bool {
        self == Self::Always || self == Self::OutsideIt && Pipeline::of(group).it == 0
    }
}

impl Action {
    /// Whether it may go on anywhere but at the next instruction.
    pub fn jumps(&self) -> bool {
        match self {
            Self::Compute(compute) => compute.low == Some(PC),
            Self::Transfer(transfer) => transfer.load && transfer.register == PC,
            Self::Multiple(multiple) => multiple.load && multiple.has(PC),
            Self::Branch { .. } | Self::CompareBranch { .. } => true,
            Self::Exchange { .. } | Self::Table { .. } => true,
            _ => false,
        }
    }

    /// Whether it writes the stack pointer.
    pub fn moves_stack(&self) -> bool {
        match *self {
            Self::Compute(compute) => compute.low == Some(SP),
            Self::Transfer(each) => {
                each.load && each.register == SP || each.base == SP && each.index != Index::Offset
            }
            Self::Multiple(each) => {
                each.load && each.has(SP) || each.base == SP && each.write_back != 0
            }
            _ => false,
        }
    }
}
