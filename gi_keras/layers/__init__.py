"""The three steps of the method: group, select, and map the values back to the features."""
