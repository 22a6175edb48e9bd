from emlpc.elaborate import elaborate
from emlpc.syntax import text_source

MODEL = "model {} over O(3) {{ input x: V output y: V = x }}\n"
elaborate(text_source("pair.emlp", MODEL.format("Actor") + MODEL.format("Critic")))
