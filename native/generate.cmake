# The target `kernel_headers` gives what links to it the headers that generate.py derives from the kernels' sources.
include_guard(GLOBAL)
find_package(Python REQUIRED COMPONENTS Interpreter)

set(generate Python::Interpreter ${CMAKE_CURRENT_LIST_DIR}/generate.py)
set(generated ${CMAKE_BINARY_DIR}/generated)
# It runs in every build, and touches only a header that changes.
add_custom_target(generate_headers COMMAND ${generate} headers ${generated}
                  BYPRODUCTS ${generated}/kernel_list.h ${generated}/kernel_arguments.h)
add_library(kernel_headers INTERFACE)
add_dependencies(kernel_headers generate_headers)
target_include_directories(kernel_headers INTERFACE ${generated} ${CMAKE_CURRENT_LIST_DIR}/include)
