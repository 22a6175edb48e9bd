"""Short ways to elaborate a piece of text."""

from emlpc.elaborate import Index, elaborate, elaborate_all, evaluate_rep
from emlpc.syntax import text_source


def source(text):
    return text_source("test.emlp", text)


def model(body, group="O(3)", before=""):
    return f"{before}\nmodel M over {group} {{\n{body}\n}}"


def graph(text, **defines):
    return elaborate(source(text), defines=defines)


def rep(group, expression, declarations=""):
    return evaluate_rep(group, expression, source(declarations))


def errors(text, **options):
    """Each error's code, and the text that it points at."""
    return [
        (error.code, error.span and error.span.text) for error in elaborate_all(source(text), **options)[1]
    ]


def value(expression, declarations=""):
    text = source(f"let result = {expression}\n{declarations}")
    index = Index(text)
    assert elaborate_all(text, index=index)[1] == []
    return index.value(len("let "))[1]


def evaluate_group(group, *args, **options):
    return evaluate_rep(group, "Scalar", *args, **options).group
