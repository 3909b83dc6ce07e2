"""X25519: arithmetic modulo 2^255 − 19, the conditional swaps, and the ladder."""
