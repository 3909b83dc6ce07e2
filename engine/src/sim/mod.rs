//! Bindings for `montleak-sim`.

use montleak_arm::program::Program as Arm;
use montleak_sim::avr::program::Program as Avr;
use montleak_sim::core::fault::{Fault, Kind};
use montleak_sim::core::probe;
use montleak_sim::power::recording;
use montleak_sim::power::weights::{self, Leakage};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

mod arm;
mod board;
mod numbers;
mod paths;
mod program;
mod scope;
mod sweep;
mod taint;

pyo3::create_exception!(
    _engine,
    CoreFault,
    PyException,
    "(kind, instruction's address, value)"
);

fn raise(fault: Fault) -> PyErr {
    let (kind, value) = match fault.kind {
        Kind::Runaway(row) => ("runaway", row),
        Kind::IllegalOpcode(word) => ("illegal-opcode", word),
        Kind::Unimplemented(encoding) => ("unimplemented", encoding),
        Kind::Unaligned(address) => ("unaligned", address),
        Kind::WrongState(address) => ("wrong-state", address),
        Kind::WildAddress(address) => ("wild-address", address),
        Kind::WildJump(address) => ("wild-jump", address),
        Kind::WildFlashRead(address) => ("wild-flash-read", address),
        Kind::StackOverflow(sp) => ("stack-overflow", sp),
        Kind::Unsupported => ("unsupported", 0),
        Kind::NoTrigger => ("no-trigger", 0),
        Kind::TriggerStuck => ("trigger-stuck", 0),
        Kind::SecondTrigger => ("second-trigger", 0),
        Kind::RandomRanOut => ("random-ran-out", 0),
        Kind::Cancelled => ("cancelled", 0),
    };
    CoreFault::new_err((kind, fault.address, value))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CoreFault", module.py().get_type::<CoreFault>())?;
    module.add("SIMULATOR_REVISION", montleak_sim::REVISION)?;
    module.add("MNEMONICS", Avr::MNEMONICS)?;
    module.add("SOURCES", Avr::SOURCES)?;
    module.add("ARM_MNEMONICS", Arm::MNEMONICS)?;
    module.add("ARM_SOURCES", Arm::SOURCES)?;
    module.add("ARM_FLAGS", montleak_arm::state::FLAGS)?;
    module.add("ARM_FLOATS", montleak_arm::state::FLOATS)?;
    module.add("SOURCE_CYCLES", weights::SOURCE_CYCLES)?;
    module.add("INSTRUCTION_CYCLES", probe::INSTRUCTION_CYCLES)?;
    module.add("PULSE_CYCLES", recording::PULSE_CYCLES)?;
    module.add_class::<board::Board>()?;
    module.add_class::<board::Pulse>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<paths::Path>()?;
    module.add_class::<paths::Paths>()?;
    module.add_class::<sweep::Sweep>()?;
    module.add_class::<program::Stream>()?;
    module.add_class::<scope::Scope>()?;
    module.add_class::<taint::TaintReport>()?;
    module.add_function(wrap_pyfunction!(taint::follow_taint, module)?)?;
    module.add_function(wrap_pyfunction!(numbers::draw, module)?)?;
    module.add_function(wrap_pyfunction!(numbers::montgomery, module)?)
}
