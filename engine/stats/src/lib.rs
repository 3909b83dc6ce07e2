//! Streaming statistics over power traces.
//!
//! A t-test uses [`PowerSums`] for integers and [`central_sums`] for floats, or [`code_sums`] for
//! long simulated traces. SNR uses [`class_sums`] and CPA uses [`pearson`], both in the layout of
//! [`blocks`].
//!
//! Every kernel gives the same bits on every SIMD path and with any number of threads.

mod batch;
pub mod blocks;
pub mod class_sums;
pub mod code_sums;
mod float_sums;
mod matrix;
pub mod pearson;
mod power_sums;
mod threads;

pub use batch::Batch;
pub use float_sums::central_sums;
pub use power_sums::{ColumnSums, PowerSums};
