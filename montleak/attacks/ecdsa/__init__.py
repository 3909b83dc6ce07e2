"""Attacks on ECDSA signing. Each ends with the private key, confirmed against the public key."""
