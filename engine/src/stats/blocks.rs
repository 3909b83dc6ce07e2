//! Kernels over the blocked state of SNR, CPA and correlation, which Python holds as an array of
//! blocks × lines × samples.

use super::{batch, require};
use montleak_stats::blocks::{HEAD, Line, Spread, Tallies, WIDTH};
use montleak_stats::{class_sums, pearson};
use numpy::prelude::*;
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use numpy::{PyReadwriteArray2, PyReadwriteArray3};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Traces or hypotheses: 16-bit integers or float64.
#[derive(FromPyObject)]
pub enum Values<'py> {
    Codes(PyReadonlyArray2<'py, i16>),
    Floats(PyReadonlyArray2<'py, f64>),
}

/// Class sums also take float32.
#[derive(FromPyObject)]
pub enum Traces<'py> {
    Singles(PyReadonlyArray2<'py, f32>),
    Others(Values<'py>),
}

impl Values<'_> {
    fn shape(&self) -> [usize; 2] {
        let shape = match self {
            Self::Codes(array) => array.shape(),
            Self::Floats(array) => array.shape(),
        };
        [shape[0], shape[1]]
    }
}

/// A state that has `own` lines of its own in each block, as lines.
fn lines<'a>(
    state: &'a mut PyReadwriteArray3<'_, f64>,
    own: usize,
    samples: usize,
) -> PyResult<&'a mut [Line]> {
    let shape = [samples.div_ceil(WIDTH), HEAD + own, WIDTH];
    require(state.shape() == shape, "the state does not match")?;
    Ok(state.as_slice_mut()?.as_chunks_mut().0)
}

#[pyfunction]
pub fn add_classes(
    py: Python<'_>,
    traces: Traces<'_>,
    lengths: PyReadonlyArray1<'_, u64>,
    labels: PyReadonlyArray2<'_, u32>,
    classes: usize,
    mut state: PyReadwriteArray3<'_, f64>,
    threads: usize,
) -> PyResult<()> {
    let [rows, samples] = match &traces {
        Traces::Singles(traces) => [traces.shape()[0], traces.shape()[1]],
        Traces::Others(traces) => traces.shape(),
    };
    let variables = labels.shape()[1];
    require(labels.shape()[0] == rows, "labels for each trace")?;
    let labels = class_sums::Labels::new(labels.as_slice()?, variables, classes)
        .ok_or_else(|| PyValueError::new_err("a label is out of range"))?;
    let state = lines(&mut state, variables * classes, samples)?;
    match &traces {
        Traces::Singles(traces) => {
            let batch = batch(traces, &lengths)?;
            py.detach(|| class_sums::add_singles(batch, labels, state, threads));
        }
        Traces::Others(Values::Codes(traces)) => {
            let batch = batch(traces, &lengths)?;
            py.detach(|| class_sums::add_codes(batch, labels, state, threads));
        }
        Traces::Others(Values::Floats(traces)) => {
            let batch = batch(traces, &lengths)?;
            py.detach(|| class_sums::add_values(batch, labels, state, threads));
        }
    }
    Ok(())
}

#[pyfunction]
pub fn add_products(
    py: Python<'_>,
    traces: Values<'_>,
    lengths: PyReadonlyArray1<'_, u64>,
    hypotheses: Values<'_>,
    mut state: PyReadwriteArray3<'_, f64>,
    threads: usize,
) -> PyResult<()> {
    let ([rows, samples], [guessed, guesses]) = (traces.shape(), hypotheses.shape());
    require(guessed == rows && guesses > 0, "hypotheses for each trace")?;
    let state = lines(&mut state, guesses, samples)?;
    match (&traces, &hypotheses) {
        (Values::Codes(traces), Values::Codes(hypotheses)) => {
            let (batch, hypotheses) = (batch(traces, &lengths)?, hypotheses.as_slice()?);
            let lowest = hypotheses.iter().copied().fold(0, i16::min);
            require(lowest > i16::MIN, "a hypothesis is -32768")?;
            py.detach(|| pearson::add_codes(batch, hypotheses, guesses, state, threads));
        }
        (Values::Floats(traces), Values::Floats(hypotheses)) => {
            let (batch, hypotheses) = (batch(traces, &lengths)?, hypotheses.as_slice()?);
            py.detach(|| pearson::add_values(batch, hypotheses, guesses, state, threads));
        }
        _ => require(false, "traces and hypotheses differ in type")?,
    }
    Ok(())
}

#[pyfunction]
pub fn tally_hypotheses(
    hypotheses: Values<'_>,
    slots: PyReadonlyArray1<'_, u32>,
    mut tallies: PyReadwriteArray2<'_, f64>,
) -> PyResult<()> {
    let ([rows, guesses], slots) = (hypotheses.shape(), slots.as_slice()?);
    require(guesses > 0 && slots.len() == rows, "a slot for each trace")?;
    check_tallies(tallies.shape(), 2 * guesses, slots)?;
    let tallies = tallies.as_slice_mut()?;
    match hypotheses {
        Values::Codes(values) => pearson::tally(values.as_slice()?, guesses, slots, tallies),
        Values::Floats(values) => pearson::tally(values.as_slice()?, guesses, slots, tallies),
    }
    Ok(())
}

#[pyfunction]
pub fn tally_table(
    table: PyReadonlyArray2<'_, f64>,
    counts: PyReadonlyArray2<'_, f64>,
    mut tallies: PyReadwriteArray2<'_, f64>,
) -> PyResult<()> {
    let (classes, guesses) = (table.shape()[0], table.shape()[1]);
    let fits = counts.shape()[1] == classes && tallies.shape() == [counts.shape()[0], 2 * guesses];
    require(fits && !table.is_empty(), "the table does not match")?;
    pearson::tally_table(
        table.as_slice()?,
        guesses,
        counts.as_slice()?,
        tallies.as_slice_mut()?,
    );
    Ok(())
}

fn check_tallies(shape: &[usize], width: usize, rows: &[u32]) -> PyResult<()> {
    let fits = width > 0 && shape[1] == width && rows.iter().all(|&row| (row as usize) < shape[0]);
    require(fits, "the tallies do not match")
}

/// Some blocks of a state, their spreads, and each sample's row in the tallies.
#[derive(FromPyObject)]
pub struct Blocks<'py>(
    PyReadonlyArray3<'py, f64>,
    PyReadonlyArray3<'py, f64>,
    PyReadonlyArray2<'py, u32>,
);

impl Blocks<'_> {
    /// The lines and the spreads. `shape` and `strides` are those of the result, whose last axis is
    /// the samples.
    fn parts(
        &self,
        own: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> PyResult<(&[Line], &[Spread])> {
        let samples = shape[shape.len() - 1];
        let blocks = samples.div_ceil(WIDTH);
        let fits = self.0.shape() == [blocks, HEAD + own, WIDTH]
            && self.1.shape() == [blocks, 4, WIDTH]
            && self.2.shape() == [blocks, WIDTH]
            && !shape.contains(&0)
            && (samples == 1 || strides.last() == Some(&8));
        require(fits, "the result does not match the state")?;
        let spreads = self.1.as_slice()?.as_chunks().0.as_chunks().0;
        Ok((self.0.as_slice()?.as_chunks().0, spreads))
    }

    fn tallies<'a>(
        &'a self,
        table: &'a PyReadonlyArray2<'_, f64>,
        width: usize,
    ) -> PyResult<Tallies<'a>> {
        let segments = self.2.as_slice()?;
        check_tallies(table.shape(), width, segments)?;
        Ok(Tallies {
            table: table.as_slice()?,
            width,
            segments: segments.as_chunks().0,
        })
    }
}

#[pyfunction]
pub fn snr(
    py: Python<'_>,
    blocks: Blocks<'_>,
    counts: PyReadonlyArray2<'_, f64>,
    mut out: PyReadwriteArray2<'_, f64>,
    threads: usize,
) -> PyResult<()> {
    let counts = blocks.tallies(&counts, counts.shape()[1])?;
    let (state, spreads) = blocks.parts(counts.width, out.shape(), out.strides())?;
    let out = out.as_array_mut();
    py.detach(|| class_sums::snr(state, spreads, counts, out, threads));
    Ok(())
}

#[pyfunction]
pub fn correlations(
    py: Python<'_>,
    blocks: Blocks<'_>,
    guessed: PyReadonlyArray2<'_, f64>,
    mut out: PyReadwriteArray2<'_, f64>,
    threads: usize,
) -> PyResult<()> {
    let guesses = out.shape()[0];
    let guessed = blocks.tallies(&guessed, 2 * guesses)?;
    let (state, spreads) = blocks.parts(guesses, out.shape(), out.strides())?;
    let out = out.as_array_mut();
    py.detach(|| pearson::correlations(state, spreads, guessed, out, threads));
    Ok(())
}

#[pyfunction]
pub fn table_correlations(
    py: Python<'_>,
    blocks: Blocks<'_>,
    table: PyReadonlyArray2<'_, f64>,
    counts: PyReadonlyArray2<'_, f64>,
    guessed: PyReadonlyArray2<'_, f64>,
    mut out: PyReadwriteArray3<'_, f64>,
    threads: usize,
) -> PyResult<()> {
    let (variables, guesses) = (out.shape()[0], out.shape()[1]);
    require(table.shape()[1] == guesses, "the table does not match")?;
    let counts = blocks.tallies(&counts, variables * table.shape()[0])?;
    let guessed = blocks.tallies(&guessed, variables * 2 * guesses)?;
    let (state, spreads) = blocks.parts(counts.width, out.shape(), out.strides())?;
    let (table, out) = (table.as_slice()?, out.as_array_mut());
    py.detach(|| pearson::table_correlations(state, spreads, table, counts, guessed, out, threads));
    Ok(())
}
