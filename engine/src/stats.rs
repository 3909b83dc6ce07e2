//! Bindings for `montleak-stats`. `montleak.analysis` checks the input, allocates the results, and
//! keeps each call short enough for Ctrl-C.

use crate::require;
use montleak_stats::Batch;
use numpy::prelude::*;
use numpy::{Element, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

mod blocks;
mod code_sums;
mod ttest;

pub use ttest::PowerSums;

fn batch<'a, T: Element>(
    traces: &'a PyReadonlyArray2<'_, T>,
    lengths: &'a PyReadonlyArray1<'_, u64>,
) -> PyResult<Batch<'a, T>> {
    require(traces.is_c_contiguous(), "the traces are not row-major")?;
    Batch::new(traces.as_slice()?, traces.shape()[1], lengths.as_slice()?)
        .ok_or_else(|| PyValueError::new_err("the lengths do not match the traces"))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("BLOCK_WIDTH", montleak_stats::blocks::WIDTH)?;
    module.add_class::<PowerSums>()?;
    module.add_function(wrap_pyfunction!(ttest::central_sums, module)?)?;
    module.add_function(wrap_pyfunction!(code_sums::welch, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::add_classes, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::add_products, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::tally_hypotheses, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::tally_table, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::snr, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::correlations, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::table_correlations, module)?)
}
