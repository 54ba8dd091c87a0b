"""Feature partitions of a table, computed once before training in NumPy, SciPy and scikit-learn.

Gradient descent from a random initialisation converges to incorrect groups, so the partitions are
computed by clustering. Regimes and their routes depend on `x` only. The labels may then refine a
regime's partition, identically for all rows of that regime. The entry point is
`table.PreparedTable`.

Notation: `x` is a table of `n` rows and `d` features, `u` is its standardized form, and `k` is the
number of groups.
"""
