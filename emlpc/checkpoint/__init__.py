"""A model and its weights as one safetensors file."""
