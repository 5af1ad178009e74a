"""The fuzzer's targets. Each makes cases from a random generator; tools/fuzz.py runs them."""
