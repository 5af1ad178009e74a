"""The fuzzer. Each target makes cases from a random generator, and __main__.py runs them."""
