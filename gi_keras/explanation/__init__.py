"""The `Explanation` result type and its tabular summaries."""
