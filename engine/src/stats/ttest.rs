//! The state of a t-test.

use super::{batch, require};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray3};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// Exact sums of powers for two groups of integer traces.
#[pyclass(module = "montleak._engine")]
pub struct PowerSums(pub montleak_stats::PowerSums);

#[derive(FromPyObject)]
enum Integers<'py> {
    Narrow(PyReadonlyArray2<'py, i16>),
    Wide(PyReadonlyArray2<'py, i64>),
}

#[pymethods]
impl PowerSums {
    #[new]
    #[pyo3(signature = (order, state = None))]
    fn new(order: usize, state: Option<&[u8]>) -> PyResult<Self> {
        require((1..=3).contains(&order), "the order is 1, 2 or 3")?;
        let sums = match state {
            None => Some(montleak_stats::PowerSums::new(order)),
            Some(state) => montleak_stats::PowerSums::from_bytes(order, state),
        };
        sums.map(Self)
            .ok_or_else(|| PyValueError::new_err("the state is damaged"))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> (usize, Bound<'py, PyBytes>) {
        (self.0.order(), PyBytes::new(py, &self.0.to_bytes()))
    }

    #[getter]
    fn samples(&self) -> usize {
        self.0.samples()
    }

    #[getter]
    fn limit(&self) -> i64 {
        self.0.limit()
    }

    fn grow(&mut self, samples: usize) {
        self.0.grow(samples);
    }

    fn shift(&mut self, offset: i64) {
        self.0.shift(offset);
    }

    fn add(
        &mut self,
        py: Python<'_>,
        traces: Integers<'_>,
        lengths: PyReadonlyArray1<'_, u64>,
        groups: PyReadonlyArray1<'_, u8>,
        threads: usize,
    ) -> PyResult<()> {
        require(groups.len() == lengths.len(), "one group for each trace")?;
        let groups = groups.as_slice()?;
        match &traces {
            Integers::Narrow(traces) => {
                let batch = batch(traces, &lengths)?;
                py.detach(|| self.0.add_rows(batch, groups, threads));
            }
            Integers::Wide(traces) => {
                let batch = batch(traces, &lengths)?;
                py.detach(|| self.0.add_wide_rows(batch, groups, threads));
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: &PowerSums) -> PyResult<()> {
        require(self.0.order() == other.0.order(), "the orders differ")?;
        self.0.merge(&other.0);
        Ok(())
    }

    fn counts<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        self.0.counts().into_pyarray(py)
    }

    fn central_sums(&self, first: usize, mut out: PyReadwriteArray3<'_, f64>) -> PyResult<()> {
        require(
            out.shape()[..2] == [2 * self.0.order() + 2, 2],
            "wrong shape",
        )?;
        self.0.central_sums(first, out.as_slice_mut()?);
        Ok(())
    }
}

#[derive(FromPyObject)]
pub enum Floats<'py> {
    Singles(PyReadonlyArray2<'py, f32>),
    Doubles(PyReadonlyArray2<'py, f64>),
}

#[pyfunction]
pub fn central_sums(
    py: Python<'_>,
    traces: Floats<'_>,
    lengths: PyReadonlyArray1<'_, u64>,
    groups: PyReadonlyArray1<'_, u8>,
    order: usize,
    threads: usize,
    mut out: PyReadwriteArray3<'_, f64>,
) -> PyResult<()> {
    require((1..=3).contains(&order), "the order is 1, 2 or 3")?;
    require(groups.len() == lengths.len(), "one group for each trace")?;
    let samples = match &traces {
        Floats::Singles(traces) => traces.shape()[1],
        Floats::Doubles(traces) => traces.shape()[1],
    };
    require(out.shape() == [2 * order + 2, 2, samples], "wrong shape")?;
    let (groups, out) = (groups.as_slice()?, out.as_slice_mut()?);
    match &traces {
        Floats::Singles(traces) => {
            let batch = batch(traces, &lengths)?;
            py.detach(|| montleak_stats::central_sums(batch, groups, order, threads, out));
        }
        Floats::Doubles(traces) => {
            let batch = batch(traces, &lengths)?;
            py.detach(|| montleak_stats::central_sums(batch, groups, order, threads, out));
        }
    }
    Ok(())
}
