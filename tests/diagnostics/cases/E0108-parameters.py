from emlpc.elaborate import elaborate
from emlpc.syntax import text_source

TEXT = """\
model Crystal(copies, width = 8, depth = 2, symbol = "m-3m") over PointGroup(symbol) {
  input x: copies*V
  output y: V = x |> repeat depth { mlp(width) } |> linear(V)
}
"""
elaborate(text_source("crystal.emlp", TEXT), defines={"widht": 16, "depth": "2 +", "symbol": "4/mmm"})
