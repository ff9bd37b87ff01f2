if(NOT SEGREDUCE_HAS_CUDA)
  segreduce_library(cuda SOURCES lookup_plan.cc method.cc no_toolkit.cc row_tiling.cc PUBLIC segreduce_device)
  return()
endif()

# One file for each item type, so that they compile side by side.
set(kernels kernels/block_sum.cu kernels/boundaries.cu kernels/lookup.cu kernels/scatter.cu
  kernels/second_look.cu kernels/select.cu kernels/softmax.cu kernels/sort.cu kernels/stages.cu kernels/survey.cu)
foreach(item Float16 BFloat16 float double uint8_t uint16_t uint32_t uint64_t)
  configure_file(kernels/pass.cu.in pass_${item}.cu @ONLY)
  list(APPEND kernels ${CMAKE_CURRENT_BINARY_DIR}/pass_${item}.cu)
endforeach()
segreduce_library(kernels SOURCES ${kernels} PUBLIC segreduce_reduce CUDA::cudart_static)
target_compile_options(segreduce_kernels PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's does not know that nvcc has C++20.
  target_compile_options(segreduce_kernels PRIVATE -std=c++20)
endif()
set_target_properties(segreduce_kernels PROPERTIES CUDA_RUNTIME_LIBRARY None UNITY_BUILD OFF)

segreduce_library(cuda
  SOURCES address_range.cc allocator.cc as_lookup.cc cuda_backend.cc cuda_stream.cc dispatch.cc
    lookup_plan.cc method.cc pinned_pool.cc primitives.cc quantized.cc reduce.cc
    registered_memory.cc row_tiling.cc status.cc watcher.cc
  PUBLIC segreduce_device CUDA::cudart_static
  PRIVATE segreduce_kernels segreduce_stages fmt::fmt)
