"""The built-in layers, and the typing rules that prove them equivariant."""
