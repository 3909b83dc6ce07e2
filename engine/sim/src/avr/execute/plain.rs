//! Runs a stretch of plain instructions when no power model looks on: arithmetic on registers, of
//! whose flags only the carry can be read. Most of a long multiplication is plain.

use crate::avr::alu::{C, carry_of_difference, carry_of_sum};
use crate::avr::decode::{Instruction, Op};
use crate::avr::program::Program;
use crate::core::lanes::Vector;
use crate::core::probe::Probe;
use crate::core::turn::Turn;
use fearless_simd::Simd;

impl<S: Simd, P: Probe> Turn<'_, Program, S, P> {
    /// Goes on until an instruction is not plain, or the group reaches `last_cycle` or the rank of
    /// its `rival`.
    #[inline(always)]
    pub(in crate::avr) fn run_plain(&mut self, [last_cycle, rival]: [u64; 2]) {
        let (code, mut pc, mut clock) = (&self.program.code, self.group.pc, self.group.clock);
        if P::POWERED || !code.get(pc as usize).is_some_and(|first| first.plain) {
            return;
        }
        let rival_pc = self.group.pc_at_rank(rival);
        let sreg = Vector::load(self.simd, &self.state.sreg);
        let mut carry = sreg & C;
        for instruction in &code[pc as usize..rival_pc.clamp(pc.into(), code.len() as u64) as usize]
        {
            if !instruction.plain || clock >= last_cycle {
                break;
            }
            carry = self.compute(instruction, carry);
            (pc, clock) = (pc + 1, clock + u64::from(instruction.cycles));
        }
        self.set_flags((sreg & !C) | carry);
        (self.group.pc, self.group.clock) = (pc, clock);
    }

    /// Takes the carry, as 0 or 1, and gives the new one.
    #[inline(always)]
    fn compute(&mut self, instruction: &Instruction, carry: Vector<S>) -> Vector<S> {
        let Instruction { op, d, r, k, .. } = *instruction;
        let (a, b) = (self.register(d), self.register(r));
        match op {
            Op::Add | Op::Adc => {
                let sum = a + b + (carry & u8::from(op == Op::Adc));
                self.update(d, sum);
                return carry_of_sum(a, b, sum) >> 7;
            }
            Op::Mul => {
                let (low, high) = a.multiply(b);
                self.update_pair(0, [low, high]);
                return high >> 7;
            }
            Op::Sub | Op::Sbc => {
                let rest = a - b - (carry & u8::from(op == Op::Sbc));
                self.update(d, rest);
                return carry_of_difference(a, b, rest) >> 7;
            }
            Op::And => self.update(d, a & b),
            Op::Eor => self.update(d, a ^ b),
            Op::Mov => self.update(d, b),
            Op::Movw => self.update_pair(d, self.pair(r)),
            Op::Ldi => self.update(d, self.splat(k as u8)),
            _ => unreachable!("{op:?} is never plain"),
        }
        carry
    }
}
