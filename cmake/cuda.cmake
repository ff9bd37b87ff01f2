# Sets SEGREDUCE_HAS_CUDA, and enables the language if there is a toolkit.
set(SEGREDUCE_HAS_CUDA OFF)
if(SEGREDUCE_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATH_SUFFIXES bin)
endif()
if(NOT SEGREDUCE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "segreduce: CPU-only build (nvcc is not on the PATH, or SEGREDUCE_CUDA is off)")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # One architecture keeps the build short: this machine's first GPU, or else the H100's.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE capability ERROR_QUIET)
  set(architecture 90)
  if(capability MATCHES "^([0-9]+)\\.([0-9])")
    set(architecture ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "GPU architectures to build for")
endif()
enable_language(CUDA)
# For a project that requires 3.25, CMake 3.25.1 (Debian 12) fails on a library that CUDA has dropped.
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
set(SEGREDUCE_HAS_CUDA ON)
message(STATUS "segreduce: CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")
