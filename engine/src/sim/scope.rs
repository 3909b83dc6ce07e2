//! A power profile, laid out for one program.

use super::program::Program;
use crate::require;
use montleak_sim::core::probe::INSTRUCTION_CYCLES;
use montleak_sim::power::coupling::Coupling;
use montleak_sim::power::recording::{self, Measurement, PULSE_CYCLES, Window};
use montleak_sim::power::weights::{SOURCE_CYCLES, Weights};
use pyo3::prelude::*;
use std::sync::Arc;

#[pyclass(frozen)]
pub struct Scope {
    program: Py<Program>,
    scope: Arc<recording::Scope>,
}

/// The scope, the window as (offset, step, samples), the noise key and the first trace's number.
pub type How<'py> = (PyRef<'py, Scope>, [u64; 3], [u64; 2], u64);

impl Scope {
    /// The engine's scope, if it was laid out for that program.
    pub fn of(&self, program: &Program) -> PyResult<Arc<recording::Scope>> {
        require(
            std::ptr::eq(self.program.get(), program),
            "the scope is for another program",
        )?;
        Ok(self.scope.clone())
    }
}

/// Checks a `How` against the program that it is used with.
pub fn measurement(
    program: &Program,
    (scope, [offset, step, samples], noise_key, first_trace): &How,
) -> PyResult<Measurement> {
    require(
        (1..1 << 32).contains(step) && *offset < 1 << 56,
        "the window is out of range",
    )?;
    let window = Window {
        offset: *offset,
        step: *step,
        samples: *samples,
    };
    Ok(Measurement {
        scope: scope.of(program)?,
        window,
        noise_key: *noise_key,
        first_trace: *first_trace,
    })
}

#[pymethods]
impl Scope {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "keywords in Python")]
    fn new(
        program: Py<Program>,
        sources: Vec<[f32; SOURCE_CYCLES]>,
        pattern: Vec<[f32; INSTRUCTION_CYCLES]>,
        bits: [f32; 8],
        pulses: Vec<Vec<f32>>,
        noise: f32,
        rest: f32,
        adc_bits: u32,
        coupling: Option<[f32; 3]>,
    ) -> PyResult<Self> {
        require(
            sources.len() == program.get().0.sources().len()
                && pattern.len() == program.get().0.mnemonics().len(),
            "weights are missing",
        )?;
        require(
            matches!(pulses.len(), 1 | 2 | 4),
            "a cycle has 1, 2 or 4 samples",
        )?;
        let taps = pulses[0].len();
        let even = pulses.iter().all(|pulse| pulse.len() == taps);
        require(
            even && (1..=PULSE_CYCLES).contains(&taps),
            "the pulse has a wrong length",
        )?;
        require((1..=12).contains(&adc_bits), "the ADC has 1 to 12 bits")?;
        let weights = Weights {
            sources,
            pattern,
            bits,
        };
        let tables = Arc::new(program.get().0.tables(&weights));
        Ok(Self {
            program,
            scope: Arc::new(recording::Scope {
                tables,
                pulses,
                noise,
                rest,
                adc_bits,
                coupling: coupling.map(|[period, damping, level]| Coupling {
                    period,
                    damping,
                    level,
                }),
            }),
        })
    }
}
