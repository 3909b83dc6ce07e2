//! The clock control, USART1 and port A of an STM32F303, wired as on a ChipWhisperer board: the
//! UART on PA9 and PA10, and the trigger on PA12. ST's reference manual RM0316 names the registers.
//!
//! They are plain memory to the processor. After each access to one, `Chip::react` does what the
//! access means and leaves in memory what the next read must find. Every other register, the
//! flash's ACR among them, only holds what is written to it.

use crate::memory::Memory;
use montleak_sim::board::stages::{Event, Peripherals};
use montleak_sim::core::turn::Access;
use std::ops::Range;

pub const PERIPHERALS: Range<u32> = 0x4000_0000..0x6000_0000;
/// Each word here stands for one bit of the first MiB of `PERIPHERALS`.
const BIT_BAND: Range<u32> = 0x4200_0000..0x4400_0000;

const RCC_CR: u32 = 0x4002_1000;
const RCC_CFGR: u32 = 0x4002_1004;
const RCC_AHBENR: u32 = 0x4002_1014;
const RCC_APB2ENR: u32 = 0x4002_1018;
const FLASH_ACR: u32 = 0x4002_2000;
const USART_CR1: u32 = 0x4001_3800;
const USART_ISR: u32 = 0x4001_381C;
pub const USART_RDR: u32 = 0x4001_3824;
const USART_TDR: u32 = 0x4001_3828;
const GPIO_MODER: u32 = 0x4800_0000;
const GPIO_ODR: u32 = 0x4800_0014;
const GPIO_BSRR: u32 = 0x4800_0018;
const GPIO_AFRH: u32 = 0x4800_0024;
const GPIO_BRR: u32 = 0x4800_0028;

/// In CR, by the number that CFGR selects it with: HSI, HSE and the PLL. The next bit says "ready".
const CLOCK_ON: [u32; 3] = [1, 1 << 16, 1 << 24];
const PLL_FROM_HSE: u32 = 1 << 16;
const PORT_A_ON: u32 = 1 << 17;
const USART_ON: u32 = 1 << 14;

/// CR1 and ISR.
const ENABLED: u32 = 1;
const RECEIVER: u32 = 1 << 2;
const TRANSMITTER: u32 = 1 << 3;
const RECEIVED: u32 = 1 << 5;
const READY_TO_SEND: u32 = 3 << 6;
const TRANSMITTER_ON: u32 = 1 << 21;
const RECEIVER_ON: u32 = 1 << 22;

const TRANSMIT_PIN: u32 = 9;
const RECEIVE_PIN: u32 = 10;
const TRIGGER_PIN: u32 = 12;
/// A pin's modes, and the alternate function that is USART1.
const OUTPUT: u32 = 1;
const ALTERNATE: u32 = 2;
const USART_FUNCTION: u32 = 7;

/// The registers that do not start as zero.
pub const AT_RESET: [(u32, u32); 5] = [
    (RCC_CR, 0x83),
    (RCC_AHBENR, 0x14),
    (FLASH_ACR, 0x30),
    (USART_ISR, READY_TO_SEND),
    (GPIO_MODER, 0xA800_0000),
];

/// Whether a register reads as it would on the chip. The input of a pin does not.
pub fn is_modelled(address: u32) -> bool {
    matches!(address, RCC_CR..=RCC_APB2ENR | FLASH_ACR | USART_CR1..=USART_TDR | GPIO_MODER | GPIO_ODR..=GPIO_BRR)
}

const MAPPED: &str = "the device has the chip's peripherals";

/// One lane's peripherals.
pub(super) struct Chip<'a> {
    pub external_clock: bool,
    pub peripherals: &'a mut Peripherals<()>,
    pub memory: &'a mut Memory,
    pub lane: usize,
}

impl Chip<'_> {
    fn get(&self, address: u32) -> u32 {
        self.memory.word(address).expect(MAPPED).lane(self.lane)
    }

    fn set(&mut self, address: u32, value: u32) {
        self.memory.word_mut(address).expect(MAPPED).edit().0[self.lane] = value;
    }

    fn has(&self, address: u32, bits: u32) -> bool {
        self.get(address) & bits == bits
    }

    fn pin_is(&self, pin: u32, mode: u32) -> bool {
        self.has(RCC_AHBENR, PORT_A_ON) && self.get(GPIO_MODER) >> (2 * pin) & 3 == mode
    }

    /// Whether the UART's receiver or transmitter runs.
    fn runs(&self, half: u32) -> bool {
        self.has(RCC_APB2ENR, USART_ON) && self.has(USART_CR1, ENABLED | half)
    }

    fn reaches(&self, half: u32, pin: u32) -> bool {
        let function = self.get(GPIO_AFRH) >> (4 * (pin - 8)) & 15;
        self.runs(half) && self.pin_is(pin, ALTERNATE) && function == USART_FUNCTION
    }

    pub fn show_input(&mut self) {
        let next = self.peripherals.input.front().copied();
        let next = next.filter(|_| self.reaches(RECEIVER, RECEIVE_PIN));
        let status = READY_TO_SEND
            | next.map_or(0, |_| RECEIVED)
            | (u32::from(self.runs(TRANSMITTER)) * TRANSMITTER_ON)
            | (u32::from(self.runs(RECEIVER)) * RECEIVER_ON);
        self.set(USART_ISR, status);
        self.set(USART_RDR, next.map_or(0, u32::from));
    }

    /// Does what an access means.
    pub fn react(&mut self, access: Access) -> Option<Event> {
        let address = access.address & !3;
        if access.stored {
            return self.written(address);
        }
        let received = self.has(USART_ISR, RECEIVED);
        if address == USART_ISR && !received {
            return self.peripherals.polled();
        }
        if address == USART_RDR && received {
            self.peripherals.used_uart();
            self.peripherals.input.pop_front();
            self.show_input();
        }
        None
    }

    fn written(&mut self, address: u32) -> Option<Event> {
        let value = self.get(address);
        match address {
            _ if BIT_BAND.contains(&address) => {
                let number = (address - BIT_BAND.start) / 4;
                let (word, bit) = (PERIPHERALS.start + number / 32 * 4, number % 32);
                self.set(word, self.get(word) & !(1 << bit) | (value & 1) << bit);
                return self.written(word);
            }
            RCC_CR | RCC_CFGR => self.switch_clocks(),
            USART_TDR => {
                self.peripherals.used_uart();
                if self.reaches(TRANSMITTER, TRANSMIT_PIN) {
                    self.peripherals.sent.push(value as u8);
                }
            }
            GPIO_BSRR => self.change_outputs(address, value & 0xFFFF, value >> 16),
            GPIO_BRR => self.change_outputs(address, 0, value),
            _ => {}
        }
        self.show_input();
        let high = self.pin_is(TRIGGER_PIN, OUTPUT) && self.has(GPIO_ODR, 1 << TRIGGER_PIN);
        self.peripherals.drive_trigger(high)
    }

    /// The register at `address`, which asked for it, reads as zero.
    fn change_outputs(&mut self, address: u32, raised: u32, lowered: u32) {
        self.set(GPIO_ODR, self.get(GPIO_ODR) & !lowered | raised);
        self.set(address, 0);
    }

    /// A clock is ready at once, or never if it has no input. The core changes only to a ready one.
    fn switch_clocks(&mut self) {
        let (mut control, setting) = (self.get(RCC_CR), self.get(RCC_CFGR));
        let [_, external, _] = CLOCK_ON;
        let crystal = self.external_clock && control & external != 0;
        let inputs = [true, crystal, crystal || setting & PLL_FROM_HSE == 0];
        for (on, fed) in CLOCK_ON.into_iter().zip(inputs) {
            control = control & !(on << 1) | (u32::from(fed) * (control & on)) << 1;
        }
        self.set(RCC_CR, control);
        let wanted = CLOCK_ON.get(setting as usize & 3);
        if wanted.is_some_and(|on| control & on << 1 != 0) {
            self.set(RCC_CFGR, setting & !0xC | (setting & 3) << 2);
        }
    }
}
