//! The 8-bit AVR: ATmega and XMEGA devices.

mod alu;
mod architecture;
mod before;
pub mod board;
mod buses;
pub mod decode;
pub mod device;
mod disassemble;
pub mod eeprom;
mod execute;
mod flags;
pub mod flow;
pub mod io;
mod leakage;
pub mod program;
pub mod random_register;
mod state;
pub mod taint;
mod timing;

#[cfg(test)]
mod tests;
