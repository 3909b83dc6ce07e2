//! The instructions that compute.

use super::wires::{Bus, When};
use super::{Done, Effect, Executor};
use crate::instruction::*;
use crate::lanewise::map;
use crate::leakage::Source;
use crate::operations::{self, Outputs};
use crate::row::Row;
use crate::state::Registers;
use crate::timing::DataTime;
use montleak_sim::core::probe::Probe;

/// The value of an operand, after `Executor::prepare`.
#[inline(always)]
pub(super) fn second_operand<'a>(
    operand: Operand,
    registers: &'a Registers,
    prepared: &'a Row,
) -> &'a Row {
    match operand {
        Operand::Register(register) => &registers[register],
        _ => prepared,
    }
}

impl<P: Probe> Executor<'_, P> {
    /// Puts an operand in `scratch.operand`, unless it is a plain register. Says whether
    /// `scratch.carried` has the APSR with the operand's carry, which it has only if `carry`.
    #[inline(always)]
    pub(super) fn prepare(&mut self, operand: Operand, carry: bool) -> bool {
        match operand {
            Operand::Register(_) => false,
            Operand::Immediate(value) => {
                self.scratch.operand.fill(value);
                false
            }
            _ => self.shift(operand, carry),
        }
    }

    /// `prepare`, for an operand that goes through the shifter.
    #[inline(never)]
    fn shift(&mut self, operand: Operand, carry: bool) -> bool {
        let (lanes, registers, scratch) = (&self.lanes, &*self.registers, &mut *self.scratch);
        let apsr = &registers[APSR];
        match operand {
            Operand::Register(_) | Operand::Immediate(_) => {
                unreachable!("{operand:?} is not shifted")
            }
            Operand::Rotated(value) if carry => {
                map!(lanes, [apsr] => [&mut scratch.operand, &mut scratch.carried], |[apsr]| {
                    [value, apsr & !C | value >> 2 & C]
                });
            }
            Operand::Rotated(value) => scratch.operand.fill(value),
            Operand::Shifted(register, kind, amount) => {
                let flags = carry.then_some(&mut scratch.carried);
                operations::shift_all(
                    lanes,
                    kind,
                    amount,
                    [&registers[register], apsr],
                    &mut scratch.operand,
                    flags,
                );
            }
            Operand::ShiftedBy(register, kind, amount) => {
                let inputs = [&registers[register], &registers[amount], apsr];
                operations::shift_each(
                    lanes,
                    kind,
                    inputs,
                    [&mut scratch.operand, &mut scratch.carried],
                );
            }
        }
        carry
    }

    pub(super) fn compute(&mut self, compute: &Compute) -> Done {
        let wanted = if compute.flags.applies_in(self.group) {
            NZCV
        } else {
            0
        };
        let has_flags = self.evaluate(compute, wanted);
        let shared = match compute.low {
            Some(SP | PC) => self.lanes.common(&self.scratch.low)?,
            _ => 0,
        };
        if let Some(time) = DataTime::of(self.program.device.core, compute) {
            self.take_data_time(compute, time);
        }
        let low = compute.low.filter(|&low| low != SP && low != PC);
        self.retire(compute, has_flags, low);
        match compute.low {
            Some(PC) => return Ok(self.jump_within_state(shared)),
            Some(SP) => self.set_stack_pointer(shared)?,
            _ => {}
        }
        Ok(Effect::None)
    }

    /// Puts the results in `scratch`, and says whether they include a new APSR. Of N, Z, C and V,
    /// those that are not `wanted` may get any value, unless the instruction leaves them alone.
    #[inline(always)]
    pub(super) fn evaluate(&mut self, compute: &Compute, wanted: u32) -> bool {
        let carried = self.prepare(compute.b, wanted & C != 0);
        let (lanes, registers, scratch) = (&self.lanes, &*self.registers, &mut *self.scratch);
        let (a, apsr) = (&registers[compute.a], &registers[APSR]);
        let b = second_operand(compute.b, registers, &scratch.operand);
        let outputs = Outputs {
            low: &mut scratch.low,
            high: &mut scratch.high,
            flags: &mut scratch.flags,
        };
        let has_flags = operations::apply(lanes, compute, wanted, (b, registers), outputs);
        if wanted == 0 {
            return has_flags;
        }
        if !has_flags {
            let top = if compute.high.is_some() {
                &scratch.high
            } else {
                &scratch.low
            };
            let apsr = if carried { &scratch.carried } else { apsr };
            operations::set_sign_and_zero(lanes, [&scratch.low, top, apsr], &mut scratch.flags);
        }
        // The old flags are an input of every addition, though they seldom matter.
        if apsr.same().is_none() && a.same().is_some() && b.same().is_some() {
            let _ = lanes
                .settle(&mut scratch.low)
                .and_then(|_| lanes.settle(&mut scratch.flags));
        }
        true
    }

    fn take_data_time(&mut self, compute: &Compute, time: DataTime) {
        let (lanes, scratch) = (&self.lanes, &mut *self.scratch);
        let a = &self.registers[compute.a];
        let b = second_operand(compute.b, self.registers, &scratch.operand);
        let extra = [&mut scratch.spare];
        // One loop for each rule, so that each can be vectorised.
        match time {
            DataTime::LeadingBytes { signed } => {
                map!(lanes, [a, b] => extra, |[a, b]| [DataTime::LeadingBytes { signed }.extra(a, b)])
            }
            DataTime::ZeroHalves { signed, accumulate } => {
                map!(lanes, [a, b] => extra, |[a, b]| [DataTime::ZeroHalves { signed, accumulate }.extra(a, b)])
            }
            DataTime::Quotient { signed } => {
                map!(lanes, [a, b] => extra, |[a, b]| [DataTime::Quotient { signed }.extra(a, b)])
            }
        }
        self.wires.meter.lengthen(lanes, &scratch.spare);
    }

    /// Shows the results to the power model, and moves them from `scratch` to their registers.
    #[inline(always)]
    pub(super) fn retire(&mut self, compute: &Compute, has_flags: bool, low: Option<Register>) {
        if self.wires.is_powered() {
            self.drive_buses(compute);
        }
        if has_flags {
            self.write(APSR, When::LAST, |scratch| &mut scratch.flags);
        }
        if let Some(high) = compute.high {
            self.write(high, When::LAST, |scratch| &mut scratch.high);
        }
        if let Some(low) = low {
            self.write(low, When::LAST, |scratch| &mut scratch.low);
        }
    }

    /// A bus that the instruction does not use keeps its value. Two words on one bus go in turn.
    fn drive_buses(&mut self, compute: &Compute) {
        let (lanes, registers, scratch, wires) = (
            &self.lanes,
            &*self.registers,
            &*self.scratch,
            &mut self.wires,
        );
        let [shifted, amount] = compute.b.registers();
        let b = match compute.b {
            Operand::Register(register) => &registers[register],
            _ if shifted == ZERO => &scratch.operand,
            _ => &registers[shifted],
        };
        wires.drive(lanes, Bus::OperandB, When::First, b);
        for a in [amount, compute.a].into_iter().filter(|&a| a != ZERO) {
            wires.drive(lanes, Bus::OperandA, When::First, &registers[a]);
            wires.count(
                lanes,
                Source::OperandsDistance,
                When::First,
                [registers[a].word(), b.word()],
            );
        }
        for c in [compute.c, compute.d].into_iter().filter(|&c| c != ZERO) {
            wires.drive(lanes, Bus::OperandC, When::First, &registers[c]);
        }
        let results = [
            (Bus::MultiplierLow, &scratch.low),
            (Bus::MultiplierHigh, &scratch.high),
        ];
        for (multiplier, result) in results
            .into_iter()
            .take(1 + usize::from(compute.high.is_some()))
        {
            wires.drive(lanes, Bus::Result, When::LAST, result);
            if compute.op.multiplies() {
                wires.drive(lanes, multiplier, When::LAST, result);
            }
        }
    }
}
