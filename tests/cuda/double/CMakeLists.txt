# The sources of the CUDA library, compiled for the host against the double. Nothing installs it.
cmake_minimum_required(VERSION 3.20)
project(cuda_double LANGUAGES CXX)

set(native ${PROJECT_SOURCE_DIR}/../../../native)
include(${native}/generate.cmake)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${native}/cuda/*.cu)
file(GLOB double_sources CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
# A GPU faults on a misaligned access, which this CPU would allow.
set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS
                            "-O1;-fsanitize=alignment,bounds;-fsanitize-undefined-trap-on-error")

add_library(cuda_double SHARED ${cuda_sources} ${double_sources})
set_target_properties(cuda_double PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
target_include_directories(cuda_double PRIVATE include ${native}/cuda/kernels)
target_link_libraries(cuda_double PRIVATE kernel_headers)
# The fortified longjmp refuses to change stacks.
target_compile_options(cuda_double PRIVATE -O2 -Wall -Wextra -Werror -Wno-unknown-pragmas -fno-strict-aliasing
                                           -U_FORTIFY_SOURCE)
target_link_options(cuda_double PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
