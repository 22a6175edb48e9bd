"""From expressions and declarations to values, and from a model to its typed graph.

Start at `models.py`, which runs a model's statements, and then read `expressions.py` and `calls.py`. Applying
a layer (`pipelines.py`) makes a node of the graph. All recursion goes through `evaluator.Rules`.
"""
