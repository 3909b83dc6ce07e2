"""Attacks on RSA-CRT. Each ends with the two primes, whose product is the public modulus."""
