"""The CUDA place. It traces and plans as the CPU does, and links, places and runs the steps in its own way."""
