/* A 256-bit Montgomery product in portable C: coarsely integrated operand scanning, and a masked
 * final subtraction. The modulus is 2^256 - 189. */
#include <stdint.h>

#define WORDS 8
#define INVERSE 0xea53fa95u /* -1/modulus mod 2^32 */

static const uint32_t modulus[WORDS] = {-189u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u};

static void add_multiple(uint32_t *sum, const uint32_t *number, uint32_t factor)
{
    uint64_t carry = 0;
    for (int i = 0; i < WORDS; i++) {
        carry += (uint64_t)number[i] * factor + sum[i];
        sum[i] = carry;
        carry >>= 32;
    }
    carry += sum[WORDS];
    sum[WORDS] = carry;
    sum[WORDS + 1] += carry >> 32;
}

void product(uint32_t *result, const uint32_t *a, const uint32_t *b)
{
    uint32_t sum[2 * WORDS + 1] = {0};
    for (int i = 0; i < WORDS; i++) {
        add_multiple(sum + i, a, b[i]);
        add_multiple(sum + i, modulus, sum[i] * INVERSE);
    }
    int64_t borrow = 0;
    for (int i = 0; i < WORDS; i++) {
        borrow += (int64_t)sum[WORDS + i] - (modulus[i] & -sum[2 * WORDS]);
        result[i] = borrow;
        borrow >>= 32;
    }
}
