"""`diagnose`: why a network does not learn.

flaws       where a NaN or inf began
units       which unit each element belongs to, and the units that have stopped learning
mistakes    the mistakes that make no NaN
remedies    what to try
report      puts it all into words, with each layer's gradient size
"""
