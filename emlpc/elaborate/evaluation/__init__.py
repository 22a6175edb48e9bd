"""From expressions and declarations to values, and from a model to its typed graph.

Start at `models.py`, which runs a model's statements, and then read `evaluator.py`, which has a rule for each
kind of expression. Applying a layer (`pipelines.py`) makes a node of the graph; all else is a constant.
"""
