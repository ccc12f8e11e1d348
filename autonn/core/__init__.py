"""The engine. Read it in this order: node, op, backward, tensor.

The other files can wait, and docs/architecture.md says what each of them holds.
"""
