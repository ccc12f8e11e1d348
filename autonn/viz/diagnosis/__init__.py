"""`diagnose`: the first NaN or inf, gradient sizes, and units that have stopped learning."""
