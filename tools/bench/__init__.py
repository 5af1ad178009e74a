"""The benchmarks. Each module here is a subcommand, with a `main` that takes its argument parser."""
