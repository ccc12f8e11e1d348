"""The engine. Read it in this order: node, backward, op, tensor."""
