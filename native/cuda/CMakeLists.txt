# The CUDA library. The main project adds it with SAMPAN_CUDA=ON, and it also builds by itself.
cmake_minimum_required(VERSION 3.20)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Code for A100 and H100, and PTX that the driver compiles for later devices.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
project(sampan_cuda LANGUAGES CXX CUDA)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# cuBLAS comes with the toolkit, or as NVIDIA's Python package, whose libraries have only versioned names.
set(SAMPAN_CUBLAS "" CACHE PATH "A folder with cuBLAS's include and lib, for a toolkit that has none")
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
find_path(cublas_headers cublasLt.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${SAMPAN_CUBLAS}/include REQUIRED)
foreach(name cublas cublasLt)
  find_library(${name}_library NAMES ${name} lib${name}.so.${cuda_major} NAMES_PER_DIR
               HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${SAMPAN_CUBLAS}/lib REQUIRED)
endforeach()

include(../generate.cmake)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
add_library(sampan_cuda SHARED ${cuda_sources})
set_target_properties(sampan_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                                             INSTALL_RPATH_USE_LINK_PATH ON COMPILE_OPTIONS "")
target_include_directories(sampan_cuda PRIVATE kernels)
target_include_directories(sampan_cuda SYSTEM PRIVATE ${cublas_headers})
# Line numbers cost no speed, and let compute-sanitizer name the source.
target_compile_options(sampan_cuda PRIVATE -lineinfo -Xcompiler=-Wall,-Wextra,-fno-strict-aliasing
                                           $<$<BOOL:${SAMPAN_WERROR}>:--Werror=all-warnings>)
target_link_libraries(sampan_cuda PRIVATE kernel_headers ${cublas_library} ${cublasLt_library})
# A handler for fork stays registered, so the library is never unloaded.
target_link_options(sampan_cuda PRIVATE LINKER:-z,nodelete LINKER:-z,defs)

install(TARGETS sampan_cuda LIBRARY DESTINATION sampan)
