//! Long traces, summed for a t-test a block of samples at a time.

use super::program::{Program, native};
use super::scope::{How, measurement};
use crate::require;
use crate::stats::PowerSums;
use montleak_sim::sweep;
use montleak_stats::{ColumnSums, code_sums};
use numpy::{PyReadonlyArray2, PyReadwriteArray3, PyUntypedArrayMethods};
use pyo3::prelude::*;

#[pyclass]
pub struct Sweep(sweep::Sweep);

#[pymethods]
impl Sweep {
    #[new]
    fn new(
        program: &Program,
        inputs: PyReadonlyArray2<u8>,
        threads: usize,
        how: How,
        groups: Vec<u8>,
        segments: Vec<(usize, usize)>,
        held: usize,
    ) -> PyResult<Self> {
        let (inputs, traces) = program.rows(&inputs)?;
        require(groups.len() == traces, "each trace needs a group")?;
        let machines = held.min(traces.div_ceil(montleak_simd::LANES));
        Ok(Self(sweep::Sweep {
            simulator: program.0.clone(),
            inputs: inputs.to_vec(),
            how: measurement(program, &how)?,
            groups,
            segments: Vec::from_iter(segments.into_iter().map(|(start, end)| start..end)),
            threads,
            paused: (0..machines).map(|_| None).collect(),
            position: 0,
        }))
    }

    fn add_codes(&mut self, py: Python, mut sums: PyReadwriteArray3<f64>) -> PyResult<()> {
        let (segments, width) = (self.0.segments.len(), sums.shape()[1]);
        require(
            sums.is_c_contiguous() && sums.shape() == [segments, width.max(1), 4],
            "the sums have a wrong layout",
        )?;
        let sums = sums.as_slice_mut()?.as_chunks_mut().0.chunks_mut(width);
        native(py, |cancel| {
            let add = |sums: &mut &mut [_], first, columns: &_, groups: &_, lengths: &_| {
                code_sums::add_columns(sums, first, columns, groups, lengths)
            };
            self.0.next(width as u64, sums, add, cancel)
        })
    }

    fn powers(&mut self, py: Python, order: usize, width: u64) -> PyResult<Vec<PowerSums>> {
        require((1..=3).contains(&order), "the order is 1, 2 or 3")?;
        let mut sums = Vec::from_iter(self.0.segments.iter().map(|_| ColumnSums::new(order)));
        let sums = native(py, |cancel| {
            let add = |sums: &mut &mut ColumnSums, first, columns: &_, groups: &_, lengths: &_| {
                sums.add(first, columns, groups, lengths)
            };
            self.0.next(width, sums.iter_mut(), add, cancel)?;
            Ok(Vec::from_iter(sums.into_iter().map(ColumnSums::finish)))
        })?;
        Ok(sums.into_iter().map(PowerSums).collect())
    }
}
