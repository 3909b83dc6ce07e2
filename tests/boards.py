"""Small board images, written from the data sheets, for the tests of the engine's peripherals."""

from montleak.targets.devices import find_device
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.toolchain import build_elf

HAL = r"""
#include <avr/io.h>
#include <stdint.h>
#define SPIN(n) __asm__ volatile("1: dec %0\n brne 1b" : "+r"(n))
#ifdef __AVR_XMEGA__
#define FLAGS USARTC0.STATUS
#define DATA USARTC0.DATA
#define RISE() (PORTA.OUTSET = 1)
#define FALL() (PORTA.OUTCLR = 1)
static void init(void) {
    OSC.CTRL |= 8;
    while (!(OSC.STATUS & 8)) {}
#ifndef LOCKED
    CCP = 0xD8;
#endif
    CLK.CTRL = 3;
    PORTC.DIRSET = 8;
    PORTA.DIRSET = 1;
    USARTC0.BAUDCTRLA = 11;
    USARTC0.CTRLB = 0x18;
}
#else
#if defined __AVR_ATmega32U4__
#define UCSR0A UCSR1A
#define UCSR0B UCSR1B
#define UBRR0L UBRR1L
#define UDR0 UDR1
#undef PORTC
#undef DDRC
#define PORTC PORTB
#define DDRC DDRB
#elif defined __AVR_ATmega8515__
#define UCSR0A UCSRA
#define UCSR0B UCSRB
#define UBRR0L UBRRL
#define UDR0 UDR
#endif
#define FLAGS UCSR0A
#define DATA UDR0
#define RISE() (PORTC |= 1)
#define FALL() (PORTC &= ~1)
static void init(void) { DDRC = 1; UBRR0L = 11; UCSR0B = 0x18; }
#endif
static uint8_t get(void) { while (!(FLAGS & 0x80)) {} return DATA; }
static void put(uint8_t byte) { while (!(FLAGS & 0x20)) {} DATA = byte; }
"""

# A clock, a UART or a pin that LACKS leaves out must not work.
STM32_HAL = r"""
#include <stdint.h>
#define AT(address) (*(volatile uint32_t *)(address))
#define HALF(address) (*(volatile uint16_t *)(address))
#define RISE() (AT(0x48000018) = 0x1000)
#define FALL() (AT(0x48000018) = 0x1000 << 16)
#define SPIN(n) __asm__ volatile("1: subs %0, #1\n bne 1b" : "+l"(n) :: "cc")
#ifndef LACKS
#define LACKS 0
#endif
enum { CLOCK = 1, UART_CLOCK, PORT_CLOCK, FUNCTION, OUTPUT };
static void init(void) {
    AT(0x42000000 + 32 * 0x21000 + 4 * 16) = 1; /* HSEON, through the bit band */
    while (!(AT(0x40021000) & 1 << 17)) {}
    if (LACKS != CLOCK) AT(0x40021004) = 1;
    if (LACKS != PORT_CLOCK) AT(0x40021014) |= 1 << 17;
    if (LACKS != UART_CLOCK) AT(0x40021018) |= 1 << 14;
    if (LACKS != FUNCTION) AT(0x48000024) = 0x770;
    AT(0x48000000) |= 0x280000 | (LACKS != OUTPUT) << 24;
    AT(0x4001380C) = 192;
    AT(0x40013800) = 13;
}
static uint8_t get(void) { while (!(AT(0x4001381C) & 0x20)) {} return HALF(0x40013824); }
static void put(uint8_t byte) { while (!(AT(0x4001381C) & 0x80)) {} HALF(0x40013828) = byte; }
"""


def board_image(main, device="atxmega128d4", defines=""):
    sources = {"board.c": defines + (STM32_HAL if device == "stm32f303" else HAL) + main}
    return Firmware(find_device(device), build_elf(sources, find_device(device)), sources)


# Each byte n spins for n turns of three cycles under the trigger, and is answered with the sum so far.
ADDER = r"""
int main(void) {
    uint8_t sum = 0;
    init();
    put('!');
    for (;;) {
        uint_fast8_t n = get();
        sum += n;
        RISE();
        SPIN(n);
        FALL();
        put(sum);
    }
}
"""

# Command k sets a key. Command p replies with its data XOR the key; for that it stores each byte under
# the trigger, and spins a little when the first is odd. Command t gives a pulse and nothing else.
XOR_BOARD = r"""
static uint8_t key[4], data[260];
static volatile uint8_t mixed[4];

__attribute__((noinline)) void mix(void) {
    for (uint8_t i = 0; i < 4; i++) mixed[i] = data[i] ^ key[i];
    if (mixed[0] & 1) asm volatile("nop\n nop\n nop");
}

#if VERSION == 21
static uint8_t crc(const uint8_t *bytes, uint8_t size) {
    uint8_t sum = 0;
    while (size--) {
        sum ^= *bytes++;
        for (uint8_t bit = 0; bit < 8; bit++) sum = sum & 0x80 ? sum << 1 ^ 0x4D : sum << 1;
    }
    return sum;
}
static void answer(uint8_t letter, const volatile uint8_t *bytes, uint8_t size) {
    uint8_t frame[12] = {0, letter, size}, zero = 0;
    for (uint8_t i = 0; i < size; i++) frame[3 + i] = bytes[i];
    frame[3 + size] = crc(frame + 1, size + 2);
    for (uint8_t i = 1; i < size + 5; i++)
        if (!frame[i]) { frame[zero] = i - zero; zero = i; }
    for (uint8_t i = 0; i < size + 5; i++) put(frame[i]);
}
static uint8_t request(uint8_t *size) {
    uint8_t frame[64], count = 0;
    while ((frame[count] = get())) count++;
    for (uint8_t at = 0, next; at < count; at = next) { next = at + frame[at]; frame[at] = 0; }
    *size = frame[3];
    for (uint8_t i = 0; i < *size; i++) data[i] = frame[4 + i];
    return frame[1] != 1 ? frame[1] : frame[2] == 1 ? 'p' : 'k';
}
#else
static void answer(uint8_t letter, const volatile uint8_t *bytes, uint8_t size) {
    put(letter);
    for (uint8_t i = 0; i < 2 * size; i++) put("0123456789ABCDEF"[bytes[i / 2] >> (i & 1 ? 0 : 4) & 15]);
    put('\n');
}
static uint8_t request(uint8_t *size) {
    uint8_t letter, digits = 0;
    while ((letter = get()) == 'x') {}
    for (uint8_t c; (c = get()) != '\n'; digits++)
        data[digits / 2] = data[digits / 2] << 4 | (c <= '9' ? c - '0' : (c | 32) - 'a' + 10);
    *size = digits / 2;
    return letter;
}
#endif

int main(void) {
    init();
    put('h');
    for (;;) {
        uint8_t size, letter = request(&size), status = 0;
        if (letter == 't') { RISE(); FALL(); }
        else if (letter == 'h') RISE();
        else if (size != 4) status = 4;
        else if (letter == 'k') for (uint8_t i = 0; i < 4; i++) key[i] = data[i];
        else if (letter == 'p') { RISE(); mix(); FALL(); answer('r', mixed, 4); }
        else continue;
        if (VERSION > 10) answer(VERSION == 21 ? 'e' : 'z', &status, 1);
    }
}
"""
