/* The first STEPS steps of X25519's Montgomery ladder (RFC 7748), on bytes and in constant time.
 * It stands for any long routine in plain C, and STEPS sets its length. */
#include <stdint.h>
#include <string.h>

/* A number below 2^256, low byte first. It is reduced modulo 2^256 - 38, which is 2p. */
typedef uint8_t element[32];

/* Adds 38 for each time that r has overflowed. The second pass takes in the carry of the first. */
static void fold(element r, uint8_t overflows)
{
    for (uint8_t pass = 0; pass < 2; pass++) {
        uint16_t carry = overflows * 38u;
        for (uint8_t i = 0; i < 32; i++) {
            carry += r[i];
            r[i] = carry;
            carry >>= 8;
        }
        overflows = carry;
    }
}

static void add(element r, const element a, const element b)
{
    uint16_t carry = 0;
    for (uint8_t i = 0; i < 32; i++) {
        carry += a[i] + b[i];
        r[i] = carry;
        carry >>= 8;
    }
    fold(r, carry);
}

/* a - b + 4p, where 4p = 2^257 - 76 is spread over the bytes so that none goes below zero. */
static void subtract(element r, const element a, const element b)
{
    uint16_t carry = -74;
    for (uint8_t i = 0; i < 32; i++) {
        carry += 510 + a[i] - b[i];
        r[i] = carry;
        carry >>= 8;
    }
    fold(r, carry);
}

static void multiply(element r, const element a, const element b)
{
    uint8_t product[64] = {0};
    for (uint8_t i = 0; i < 32; i++) {
        uint8_t factor = a[i], carry = 0, *to = product + i;
        for (uint8_t j = 0; j < 32; j++) {
            uint16_t sum = (uint16_t)factor * b[j] + *to + carry;
            *to++ = sum;
            carry = sum >> 8;
        }
        *to = carry;
    }
    uint16_t carry = 0;
    for (uint8_t i = 0; i < 32; i++) {
        carry += product[i] + product[i + 32] * 38u;
        r[i] = carry;
        carry >>= 8;
    }
    fold(r, carry);
}

static void swap_if(uint8_t bit, element a, element b)
{
    uint8_t mask = -bit;
    for (uint8_t i = 0; i < 32; i++) {
        uint8_t difference = mask & (a[i] ^ b[i]);
        a[i] ^= difference;
        b[i] ^= difference;
    }
}

/* The result is the point's projective X and Z. The scalar's bits start over after 256 steps. */
void ladder(uint8_t result[64], const uint8_t scalar[32], const element u)
{
    static const element a24 = {0x41, 0xDB, 0x01};
    element x2 = {1}, z2 = {0}, x3, z3 = {1}, a, b, c, d;
    uint8_t byte = 0;
    memcpy(x3, u, 32);
    for (uint16_t step = 0; step < STEPS; step++) {
        byte = step % 8 ? byte << 1 : scalar[31 - step / 8 % 32];
        swap_if(byte >> 7, x2, x3);
        swap_if(byte >> 7, z2, z3);
        add(a, x2, z2);
        subtract(b, x2, z2);
        add(c, x3, z3);
        subtract(d, x3, z3);
        multiply(d, d, a);
        multiply(c, c, b);
        multiply(a, a, a);
        multiply(b, b, b);
        add(x3, d, c);
        multiply(x3, x3, x3);
        subtract(z3, d, c);
        multiply(z3, z3, z3);
        multiply(z3, z3, u);
        multiply(x2, a, b);
        subtract(b, a, b);
        multiply(z2, b, a24);
        add(z2, z2, a);
        multiply(z2, z2, b);
        swap_if(byte >> 7, x2, x3);
        swap_if(byte >> 7, z2, z3);
    }
    memcpy(result, x2, 32);
    memcpy(result + 32, z2, 32);
}
