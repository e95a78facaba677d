"""The sampler of every model whose likelihood depends on linear predictors and cutpoints."""
