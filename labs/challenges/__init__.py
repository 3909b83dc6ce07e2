"""One module a lab: the traces that each of its tasks hands out, and the right answer.

The names under which secrets are drawn, and their bounds, are fixed for good: marking draws them again.
"""
