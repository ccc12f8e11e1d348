"""Other people's gradients, as ops.

op           what all three share: arguments, precision, random draws and derivatives of any order
pair         `from_pair`: a forward and a backward function written by hand in NumPy
with_torch   `from_torch`
with_jax     `from_jax`
"""
