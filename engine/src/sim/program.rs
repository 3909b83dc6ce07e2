//! A booted program and the ways to run it.

use super::scope::{How, measurement};
use super::{arm, raise};
use crate::interrupt::interruptible;
use crate::require;
use crate::stats::PowerSums;
use montleak_arm::program::{Call as ArmCall, Program as Arm};
use montleak_sim::avr::device::Device;
use montleak_sim::avr::eeprom::Eeprom;
use montleak_sim::avr::io::Io;
use montleak_sim::avr::program::{Call, Program as Avr};
use montleak_sim::avr::random_register::RandomRegister;
use montleak_sim::core::batch::{Batch, Results};
use montleak_sim::core::fault::Fault;
use montleak_sim::simulator::{AnyStream, Simulator};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use numpy::{PyReadwriteArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Output rows and cycle counts.
type Outcome<'py> = (Bound<'py, PyArray2<u8>>, Bound<'py, PyArray1<u64>>);

/// Runs native work that Ctrl-C can stop and the firmware can fault.
pub fn native<T: Send>(
    py: Python,
    work: impl FnOnce(&AtomicBool) -> Result<T, Fault> + Send,
) -> PyResult<T> {
    interruptible(py, work)?.map_err(raise)
}

/// The array to fill, and the length of its rows.
fn samples<'a>(
    traces: &'a mut PyReadwriteArray2<i16>,
    rows: usize,
) -> PyResult<(&'a mut [i16], usize)> {
    require(
        traces.is_c_contiguous() && traces.shape()[0] == rows,
        "the traces have a wrong layout",
    )?;
    let width = traces.shape()[1];
    Ok((traces.as_slice_mut()?, width))
}

/// The fields of a `Device`, in their order.
pub type DeviceArgument = (usize, u16, u16, bool, bool, bool);

pub fn checked_device(
    (flash_bytes, sram_start, sram_bytes, xmega, has_mul, has_jmp): DeviceArgument,
    image: &[u8],
) -> PyResult<Device> {
    let device = Device {
        flash_bytes,
        sram_start,
        sram_bytes,
        xmega,
        has_mul,
        has_jmp,
    };
    let sound = sram_start >= device.io_end().max(0x60) && device.sram_end() <= 0xFFFF;
    require(
        sound && flash_bytes >= image.len().max(2),
        "the image or SRAM does not fit the device",
    )?;
    Ok(device)
}

/// The EEPROM's size, first register and contents, and the stated registers.
pub type IoArgument = (Option<(u16, u16, Vec<u8>)>, Vec<(u16, u8)>);

pub fn checked_io(io: Option<IoArgument>, device: &Device) -> PyResult<Io> {
    let (eeprom, stated) = io.unwrap_or_default();
    let eeprom = eeprom.map(|(bytes, registers, image)| Eeprom {
        bytes,
        registers,
        image,
    });
    require(
        eeprom.iter().all(|eeprom| eeprom.fits(device)),
        "the EEPROM does not fit the device",
    )?;
    require(
        stated.iter().all(|stated| stated.0 < device.io_end()),
        "a register lies outside the I/O space",
    )?;
    Ok(Io {
        eeprom,
        stated,
        random: None,
    })
}

fn checked_random(
    [address, taken, start, end]: [u16; 4],
    device: &Device,
) -> PyResult<RandomRegister> {
    let inside =
        |first: u16, last: u16| first <= last && device.in_sram(first) && device.in_sram(last);
    require(
        address < device.io_end()
            && inside(taken, taken.wrapping_add(1))
            && inside(start, end.wrapping_sub(1)),
        "the random register does not fit the device",
    )?;
    Ok(RandomRegister {
        address,
        taken,
        start,
        end,
    })
}

#[pyclass(frozen)]
pub struct Program(pub Arc<dyn Simulator>);

impl Program {
    pub fn avr(&self) -> PyResult<&Avr> {
        let other = || PyValueError::new_err("this needs an AVR program");
        self.0.program().ok_or_else(other)
    }

    /// The input rows, and their number.
    pub fn rows<'a>(&self, inputs: &'a PyReadonlyArray2<u8>) -> PyResult<(&'a [u8], usize)> {
        let width = self.0.routine().input_bytes;
        require(
            inputs.is_c_contiguous() && inputs.shape()[1] == width,
            "the inputs have a wrong layout",
        )?;
        Ok((inputs.as_slice()?, inputs.shape()[0]))
    }

    pub fn row<'a>(&self, row: &'a [u8]) -> PyResult<&'a [u8]> {
        require(
            row.len() == self.0.routine().input_bytes,
            "the input has a wrong length",
        )?;
        Ok(row)
    }

    fn batch<'py>(
        &self,
        inputs: &PyReadonlyArray2<'py, u8>,
        threads: usize,
        work: impl FnOnce(Batch) -> Result<Results, Fault> + Send,
    ) -> PyResult<Outcome<'py>> {
        let py = inputs.py();
        let (inputs, traces) = self.rows(inputs)?;
        let results = native(py, |cancel| {
            work(Batch {
                inputs,
                traces,
                threads,
                cancel,
            })
        })?;
        let shape = [traces, self.0.routine().output_bytes];
        Ok((
            results.outputs.into_pyarray(py).reshape(shape)?,
            results.cycles.into_pyarray(py),
        ))
    }
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (image, device, boot_to, entry, stack_limit, presets, inputs, outputs, max_cycles, setup=None, io=None, before=None, random=None))]
    #[expect(clippy::too_many_arguments, reason = "keywords in Python")]
    fn new(
        py: Python,
        image: Vec<u8>,
        device: DeviceArgument,
        boot_to: u32,
        entry: u32,
        stack_limit: u16,
        presets: Vec<(u16, u8)>,
        inputs: Vec<u16>,
        outputs: Vec<u16>,
        max_cycles: u64,
        setup: Option<u32>,
        io: Option<IoArgument>,
        before: Option<u32>,
        random: Option<[u16; 4]>,
    ) -> PyResult<Self> {
        let device = checked_device(device, &image)?;
        let call = Call {
            boot_to,
            setup,
            before,
            entry,
            stack_limit,
            presets,
            inputs,
            outputs,
            max_cycles,
            io: Io {
                random: random
                    .map(|each| checked_random(each, &device))
                    .transpose()?,
                ..checked_io(io, &device)?
            },
        };
        let program = native(py, |cancel| Avr::boot(device, image, call, cancel))?;
        Ok(Self(program.into_simulator()))
    }

    #[staticmethod]
    #[pyo3(signature = (core, image, flash_start, ram, *, entry, stack, stack_limit, inputs, outputs, max_cycles, presets=vec![], boot=None, setup=None, before=None, peripherals=vec![], stated=vec![], random=None))]
    #[expect(clippy::too_many_arguments, reason = "keywords in Python")]
    fn arm(
        py: Python,
        core: &str,
        image: Vec<u8>,
        flash_start: u32,
        ram: arm::Region,
        entry: u32,
        stack: u32,
        stack_limit: u32,
        inputs: Vec<u32>,
        outputs: Vec<u32>,
        max_cycles: u64,
        presets: Vec<(u32, u8)>,
        boot: Option<(u32, u32)>,
        setup: Option<u32>,
        before: Option<u32>,
        peripherals: Vec<arm::Region>,
        stated: Vec<(u32, u32)>,
        random: Option<[u32; 4]>,
    ) -> PyResult<Self> {
        let mut device = arm::checked_device(core, image, flash_start, ram, peripherals, stated)?;
        let code = |address: u32| address & !1;
        let call = ArmCall {
            stack,
            boot: boot.map(|(reset, done)| (code(reset), code(done))),
            setup: setup.map(code),
            before: before.map(code),
            entry: code(entry),
            stack_limit,
            presets,
            inputs,
            outputs,
            max_cycles,
            random: random
                .map(|each| arm::checked_random(each, &mut device))
                .transpose()?,
        };
        let program = native(py, |cancel| {
            Arm::boot(Arc::new(device), call, cancel, &mut |_| true)
        })?;
        Ok(Self(program.into_simulator()))
    }

    #[getter]
    fn sources(&self) -> Vec<&'static str> {
        self.0.sources().to_vec()
    }

    #[getter]
    fn mnemonics(&self) -> Vec<&'static str> {
        self.0.mnemonics().to_vec()
    }

    fn run<'py>(
        &self,
        inputs: PyReadonlyArray2<'py, u8>,
        threads: usize,
    ) -> PyResult<Outcome<'py>> {
        self.batch(&inputs, threads, |batch| self.0.run(batch))
    }

    fn run_with_paths<'py>(
        &self,
        inputs: PyReadonlyArray2<'py, u8>,
        threads: usize,
    ) -> PyResult<(Outcome<'py>, Bound<'py, PyArray1<u64>>)> {
        let mut paths = Vec::new();
        let outcome = self.batch(&inputs, threads, |batch| {
            let results;
            (results, paths) = self.0.run_with_paths(batch)?;
            Ok(results)
        })?;
        Ok((outcome, paths.into_pyarray(inputs.py())))
    }

    fn record<'py>(
        &self,
        inputs: PyReadonlyArray2<'py, u8>,
        threads: usize,
        how: How,
        mut traces: PyReadwriteArray2<i16>,
    ) -> PyResult<Outcome<'py>> {
        let how = measurement(self, &how)?;
        let (traces, width) = samples(&mut traces, inputs.shape()[0])?;
        require(
            width as u64 == how.window.samples,
            "the traces are not as long as the window",
        )?;
        self.batch(&inputs, threads, |batch| self.0.record(batch, &how, traces))
    }

    fn accumulate<'py>(
        &self,
        inputs: PyReadonlyArray2<'py, u8>,
        threads: usize,
        how: How,
        groups: PyReadonlyArray1<u8>,
        mut sums: PyRefMut<PowerSums>,
    ) -> PyResult<Outcome<'py>> {
        let (how, groups, sums) = (measurement(self, &how)?, groups.as_slice()?, &mut sums.0);
        let sound = groups.len() == inputs.shape()[0] && groups.iter().all(|&group| group < 2);
        require(sound, "each trace needs a group, 0 or 1")?;
        self.batch(&inputs, threads, |batch| {
            self.0.accumulate(batch, &how, groups, sums)
        })
    }

    fn stream(&self, inputs: PyReadonlyArray2<u8>, threads: usize, how: How) -> PyResult<Stream> {
        let (inputs, traces) = self.rows(&inputs)?;
        let batch = Batch {
            inputs,
            traces,
            threads,
            cancel: &AtomicBool::new(false),
        };
        Ok(Stream {
            stream: self.0.clone().stream(batch, &measurement(self, &how)?),
            traces,
        })
    }

    fn addresses<'py>(
        &self,
        py: Python<'py>,
        row: &[u8],
        start: u64,
        end: u64,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let row = self.row(row)?;
        Ok(native(py, |cancel| self.0.addresses(row, start..end, cancel))?.into_pyarray(py))
    }

    fn first_divergence(
        &self,
        py: Python,
        inputs: PyReadonlyArray2<u8>,
    ) -> PyResult<Option<(u64, u32)>> {
        let (inputs, traces) = self.rows(&inputs)?;
        native(py, |cancel| {
            self.0.first_divergence(Batch {
                inputs,
                traces,
                threads: 1,
                cancel,
            })
        })
    }

    /// The text, the mnemonic's name in a profile, and the cycles when it does not branch.
    fn instruction(&self, address: u32) -> (String, &'static str, u8) {
        let found = self.0.describe(address);
        (found.text, found.mnemonic, found.cycles)
    }

    fn instruction_bytes(&self, address: u32) -> u8 {
        self.0.describe(address).bytes
    }
}

#[pyclass]
pub struct Stream {
    stream: Box<dyn AnyStream>,
    traces: usize,
}

#[pymethods]
impl Stream {
    fn read(&mut self, py: Python, mut traces: PyReadwriteArray2<i16>) -> PyResult<()> {
        let (traces, width) = samples(&mut traces, self.traces)?;
        native(py, |cancel| self.stream.read(traces, width, cancel))
    }
}
