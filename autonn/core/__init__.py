"""The engine. Read it in this order: node, backward, shares, op, tensor."""
