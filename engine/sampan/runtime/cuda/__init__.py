"""The CUDA place. It traces and plans as the CPU does, and links, places and runs the steps in its own way."""

# The table of native/cuda/kernels/kernel.cuh. It is here too, so that `sampan inspect` needs no CUDA.
KERNELS = frozenset(
    "arg_extreme attention conv copy copy_runs crf depthwise gather gather_at group_factors linear map matmul "
    "normalize pack pair pool pool3d range recurrent reduce resample softmax".split()
)
