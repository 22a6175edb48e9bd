"""Whether the compiler verifies its own graphs after every rewrite. The tests turn this on."""

ENABLED = False
