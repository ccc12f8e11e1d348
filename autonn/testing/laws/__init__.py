"""The laws that every op obeys.

call         one call of an op, which can be run again on other values, and differentiated
statements   the laws, one function each
one_call     `check_call`: runs them on one call, and reports
many_calls   `check_op`: runs them on calls that Hypothesis draws and shrinks
"""
