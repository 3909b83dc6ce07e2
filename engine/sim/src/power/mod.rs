//! The power model: from what instructions do to the codes of an ADC.
//!
//! In each cycle, the bits that an architecture's sources report are weighted and summed
//! (`weights`, `activity`). Gaussian `noise` is added, AC `coupling` and the pulse shape filter the
//! result, and the ADC rounds it (`sampler`). `recording` does this for one machine, and `batch`
//! for many.

pub(crate) mod activity;
pub mod batch;
pub mod coupling;
mod noise;
pub mod recording;
mod sampler;
pub mod weights;
