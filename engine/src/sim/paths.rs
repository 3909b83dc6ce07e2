//! The path of one trace, and the paths of a batch.

use super::program::{Program, native};
use super::scope::Scope;
use crate::require;
use montleak_sim::core::batch::Batch;
use montleak_sim::core::fault::Fault;
use montleak_sim::core::path;
use montleak_sim::core::paths::Fork;
use montleak_sim::glimpses::Glimpses;
use montleak_sim::simulator::Simulator;
use numpy::{IntoPyArray, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray2, PyReadonlyArray3};
use numpy::{PyArray1, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// Edges, calls, returns and forks.
type FlowGraph = (Vec<(u32, u32)>, Vec<u32>, Vec<u32>, Vec<u32>);

#[pyclass(frozen)]
pub struct Path(path::Path);

#[pymethods]
impl Path {
    #[new]
    fn new(py: Python, program: &Program, row: &[u8]) -> PyResult<Self> {
        let row = program.row(row)?;
        native(py, |cancel| program.0.path(row, cancel)).map(Self)
    }

    fn addresses_at<'py>(
        &self,
        cycles: PyReadonlyArray1<'py, u64>,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let found = cycles.as_slice()?.iter().map(|&at| self.0.address_at(at));
        Ok(Vec::from_iter(found).into_pyarray(cycles.py()))
    }
}

#[pyclass(frozen)]
pub struct Paths {
    program: Py<Program>,
    inputs: Vec<u8>,
    traces: usize,
    threads: usize,
}

impl Paths {
    fn follow<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&dyn Simulator, Batch) -> Result<T, Fault> + Send,
    ) -> PyResult<T> {
        native(py, |cancel| {
            let batch = Batch {
                inputs: &self.inputs,
                traces: self.traces,
                threads: self.threads,
                cancel,
            };
            work(&*self.program.get().0, batch)
        })
    }
}

#[pymethods]
impl Paths {
    #[new]
    fn new(program: Py<Program>, inputs: PyReadonlyArray2<u8>, threads: usize) -> PyResult<Self> {
        let (inputs, traces) = program.get().rows(&inputs)?;
        Ok(Self {
            inputs: inputs.to_vec(),
            program,
            traces,
            threads,
        })
    }

    /// Traces × visits × (start, end), with zeros for the visits that a trace does not make.
    fn visits<'py>(
        &self,
        py: Python<'py>,
        address: u32,
        first: usize,
        end: usize,
    ) -> PyResult<Bound<'py, PyArray3<u64>>> {
        let found = self.follow(py, |simulator, batch| {
            simulator.visits(batch, address, first..end)
        })?;
        let most = found.iter().map(Vec::len).max().unwrap_or(0);
        let mut table = Vec::with_capacity(self.traces * most * 2);
        for (trace, visits) in found.into_iter().enumerate() {
            table.extend(visits.iter().flat_map(|each| [each.start, each.end]));
            table.resize((trace + 1) * most * 2, 0);
        }
        table.into_pyarray(py).reshape([self.traces, most, 2])
    }

    fn addresses_at<'py>(
        &self,
        py: Python<'py>,
        cycles: PyReadonlyArray2<u64>,
    ) -> PyResult<Bound<'py, PyArray2<u32>>> {
        let shape = [self.traces, cycles.shape()[1]];
        require(
            cycles.is_c_contiguous() && cycles.shape() == shape,
            "each trace needs a row of cycles",
        )?;
        let cycles = cycles.as_slice()?;
        let found = self.follow(py, |simulator, batch| simulator.addresses_at(batch, cycles))?;
        found.into_pyarray(py).reshape(shape)
    }

    /// Traces × scopes × cycles.
    fn glimpses<'py>(
        &self,
        py: Python<'py>,
        scopes: Vec<PyRef<Scope>>,
        cycles: PyReadonlyArray2<u64>,
    ) -> PyResult<Bound<'py, PyArray3<i16>>> {
        let (rows, width) = (cycles.shape()[0], cycles.shape()[1]);
        require(
            cycles.is_c_contiguous() && (rows == 1 || rows == self.traces),
            "each trace needs a row of cycles",
        )?;
        let shape = [self.traces, scopes.len(), width];
        let scopes = scopes.iter().map(|scope| scope.of(self.program.get()));
        let wanted = Glimpses {
            scopes: scopes.collect::<PyResult<_>>()?,
            cycles: cycles.as_slice()?,
            width,
        };
        let mut found = vec![0; shape.iter().product()];
        self.follow(py, |simulator, batch| {
            simulator.glimpses(batch, &wanted, &mut found)
        })?;
        found.into_pyarray(py).reshape(shape)
    }

    fn flow_graph(&self, py: Python) -> PyResult<FlowGraph> {
        let graph = self.follow(py, |simulator, batch| simulator.flow_graph(batch))?;
        Ok((
            Vec::from_iter(graph.edges),
            Vec::from_iter(graph.calls),
            Vec::from_iter(graph.returns),
            Vec::from_iter(graph.forks),
        ))
    }

    /// A row for each decision: its trace, fork, start and end, and a number for the way it went.
    /// `within` is traces × stretches × (start, end).
    fn decisions<'py>(
        &self,
        py: Python<'py>,
        forks: Vec<(u32, Vec<u32>)>,
        within: PyReadonlyArray3<u64>,
        limit: usize,
    ) -> PyResult<Bound<'py, PyArray2<u64>>> {
        let (shape, within) = (within.shape(), within.as_array());
        require(
            shape[0] == self.traces && shape[2] == 2,
            "each trace needs its stretches",
        )?;
        let within = Vec::from_iter(within.outer_iter().map(|own| {
            let stretches = own.outer_iter().map(|each| each[0]..each[1]);
            Vec::from_iter(stretches.filter(|each| !each.is_empty()))
        }));
        let forks = forks.into_iter();
        let forks = Vec::from_iter(forks.map(|(address, joins)| Fork { address, joins }));
        let found = self.follow(py, |simulator, batch| {
            simulator.decisions(batch, &forks, &within, limit)
        })?;
        let rows = Vec::from_iter(found.iter().flat_map(|each| {
            let (cycles, way) = (&each.cycles, each.way.1 << 32 | u64::from(each.way.0));
            let [trace, fork] = [each.trace, each.fork].map(|number| number as u64);
            [trace, fork, cycles.start, cycles.end, way]
        }));
        rows.into_pyarray(py).reshape([found.len(), 5])
    }
}
