"""Generators of ECDSA signing: `modular` has the arithmetic, `double_add` and `ladder` the two ways to
multiply the generator by the nonce, and `signing` the whole.
"""
