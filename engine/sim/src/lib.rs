//! A lock-step processor simulator and its power model.
//!
//! Traces of one routine run the same instructions on different data, so every register, flag and
//! memory byte is a vector with one lane a trace. An instruction is decoded once and runs on all.
//!
//! [`core`] runs any [`core::Architecture`], [`power`] turns a run into samples, and [`avr`] is one
//! architecture. Each imports only from those before it, which `tests/layers.rs` checks.
//! [`simulator`] and [`board`] offer all of it without naming the architecture. [`sweep`] and
//! [`glimpses`] record long routines without running any cycle more often than they must.

pub mod avr;
pub mod board;
pub mod core;
pub mod glimpses;
pub mod montgomery;
pub mod power;
pub mod simulator;
pub mod sweep;

/// Rises with every change to what a seed gives (inputs, timing or samples), so that a run is never
/// resumed by an engine that would finish it differently. A test holds the digest of a recording.
pub const REVISION: u32 = 1;
