cmake_minimum_required(VERSION 3.20)
project(sampan LANGUAGES C)

option(SAMPAN_WERROR "Treat warnings as errors" OFF)
option(SAMPAN_CUDA "Also build the CUDA library, with nvcc" OFF)
option(SAMPAN_TEST_PROGRAMS "Build the programs in tests/native, and not the Python library" OFF)
set(SAMPAN_KERNEL_SETS "" CACHE STRING "Build only these kernel sets, fastest first")
set(SAMPAN_SANITIZE "" CACHE STRING "Build with these sanitizers, as -fsanitize takes them")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Kernels say where they fuse a multiply and an add, so that results do not depend on the compiler.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(SAMPAN_WERROR)
  add_compile_options(-Werror)
endif()
if(SAMPAN_SANITIZE)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all -fsanitize=${SAMPAN_SANITIZE})
  add_link_options(-fsanitize=${SAMPAN_SANITIZE})
endif()
include_directories(include kernels runtime simd)

if(SAMPAN_KERNEL_SETS)
  set(kernel_sets ${SAMPAN_KERNEL_SETS})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(kernel_sets avx512 avx2 baseline)
else()
  set(kernel_sets neon baseline)
endif()
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
set(avx2_flags -mavx2 -mfma -mf16c)
set(neon_flags "")
set(baseline_flags -DPORTABLE_LANES=4)

# Older compilers and assemblers build the library without the tiles whose instructions they lack.
include(CheckCSourceCompiles)
function(probe extension source)
  check_c_source_compiles("${source}\nint main(void) { return 0; }" ASSEMBLES_${extension})
  if(ASSEMBLES_${extension})
    add_compile_definitions(ASSEMBLES_${extension})
  endif()
endfunction()
if("neon" IN_LIST kernel_sets)
  probe(I8MM "#include <arm_neon.h>
              __attribute__((target(\"arch=armv8.2-a+i8mm\")))
              int32x4_t f(int32x4_t s, uint8x16_t x, int8x16_t w) { return vusmmlaq_s32(s, x, w); }")
else()
  probe(AMX "void f(void) { __asm__(\"tdpbf16ps %tmm2, %tmm1, %tmm0\"); }")
  probe(AVX_VNNI "#include <immintrin.h>
                  __attribute__((target(\"avxvnni\"))) void f(__m256i *x) { *x = _mm256_dpbusd_avx_epi32(*x, *x, *x); }")
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.c)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c runtime/bands/*.c)
# On x86, GCC interleaves independent chains only if it is told to.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(kernels/elementwise/functions.c PROPERTIES COMPILE_FLAGS "-fschedule-insns -fsched-pressure")
endif()
find_package(Threads REQUIRED)
include(generate.cmake)

# Builds the runtime, and the kernels once for each set, into a target.
function(add_engine target)
  foreach(isa IN LISTS ARGN)
    add_library(${target}_${isa} OBJECT ${kernel_sources})
    target_compile_options(${target}_${isa} PRIVATE -DISA=${isa} ${${isa}_flags})
    target_link_libraries(${target}_${isa} PRIVATE kernel_headers)
    target_link_libraries(${target} PRIVATE ${target}_${isa})
    string(APPEND listed "X(${isa})")
  endforeach()
  target_sources(${target} PRIVATE ${runtime_sources})
  target_compile_options(${target} PRIVATE "-DFOR_EACH_ISA(X)=${listed}")
  target_link_libraries(${target} PRIVATE kernel_headers Threads::Threads m)
endfunction()

if(SAMPAN_TEST_PROGRAMS)
  add_subdirectory(../tests/native tests)
  return()
endif()

add_library(sampan SHARED)
add_engine(sampan ${kernel_sets})
# The pool's threads outlive any handle to the library.
target_link_options(sampan PRIVATE -Wl,-z,nodelete)

add_custom_command(OUTPUT _ffi.py COMMAND ${generate} ffi _ffi.py
                   DEPENDS generate.py include/sampan.h include/sampan_cuda.h ${generated}/kernel_arguments.h)
add_custom_target(ffi ALL DEPENDS _ffi.py)
add_dependencies(ffi generate_headers)

if(SAMPAN_CUDA)
  add_subdirectory(cuda)
endif()

install(TARGETS sampan LIBRARY DESTINATION sampan)
install(FILES ${PROJECT_BINARY_DIR}/_ffi.py DESTINATION sampan)
