//! A t-test of order 1 from the sums that a `Sweep` makes.

use crate::require;
use montleak_stats::code_sums::{self, Stretch};
use numpy::{PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

#[pyfunction]
pub fn welch(
    py: Python<'_>,
    parts: Vec<PyReadonlyArray2<'_, f64>>,
    stretches: Vec<Stretch>,
    mut out: PyReadwriteArray2<'_, f64>,
) -> PyResult<()> {
    let (rows, width) = (out.shape()[0], out.shape()[1]);
    let fits = |part: &PyReadonlyArray2<f64>| {
        part.is_c_contiguous() && part.shape()[0] >= width && part.shape()[1] == 4
    };
    let sound = out.is_c_contiguous() && matches!(rows, 1 | 5) && parts.iter().all(fits);
    require(
        sound && stretches.iter().all(|stretch| stretch.0 <= width),
        "wrong shape",
    )?;
    let parts = parts.iter().map(|part| Ok(part.as_slice()?.as_chunks().0));
    let parts = parts.collect::<PyResult<Vec<_>>>()?;
    let mut out = Vec::from_iter(out.as_slice_mut()?.chunks_mut(width.max(1)));
    py.detach(|| code_sums::welch(&parts, &stretches, &mut out));
    Ok(())
}
