"""The interior-point method: compiled, and blind to how matrices are stored or factored."""
