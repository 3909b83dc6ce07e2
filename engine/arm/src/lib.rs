//! The 32-bit ARM cores, as an architecture of `montleak-sim`: the ARM7TDMI in ARM state, and the
//! Cortex-M0, M3 and M4.
//!
//! `decode` turns all three instruction sets into the one form of [`instruction`], and `timing`
//! gives each instruction its cycles. `execute` runs that form, whatever the core.

mod architecture;
mod decode;
pub mod device;
mod execute;
mod flags;
mod flow;
pub mod instruction;
mod lanewise;
mod leakage;
pub mod memory;
mod operations;
pub mod program;
pub mod random_register;
pub mod row;
pub mod state;
pub mod taint;
pub mod timing;
