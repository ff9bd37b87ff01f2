// NVIDIA's own ways to sum and sort f32 segments, behind a C interface. Each returns 0 on success.

#include <cusparse.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_segmented_sort.cuh>

extern "C" {

int CubVersion() { return CUB_VERSION; }

int CubFlat(const float* values, int64_t count, float* sum, void* scratch, size_t bytes) {
  return cub::DeviceReduce::Sum(scratch, bytes, values, sum, static_cast<int>(count));
}

int CubSegmented(const float* values, const void* offsets, int64_t offset_bytes, int64_t segments,
                 float* sums, void* scratch, size_t bytes) {
  const auto run = [&](const auto* typed) {
    return cub::DeviceSegmentedReduce::Sum(scratch, bytes, values, sums, segments, typed,
                                           typed + 1);
  };
  return offset_bytes == 4 ? run(static_cast<const int32_t*>(offsets))
                           : run(static_cast<const int64_t*>(offsets));
}

int CubSort(const float* values, int64_t count, const int* offsets, int64_t segments, float* sorted,
            void* scratch, size_t bytes) {
  return cub::DeviceSegmentedSort::SortKeys(scratch, bytes, values, sorted, count, segments,
                                            offsets, offsets + 1);
}

// `found` receives the keys of the segments that are not empty, and `runs` their number.
int CubByKey(const float* values, const int* keys, int64_t count, float* sums, int* found,
             int* runs, void* scratch, size_t bytes) {
  return cub::DeviceReduce::ReduceByKey(scratch, bytes, keys, found, values, sums, runs,
                                        cuda::std::plus<>{}, static_cast<int>(count));
}

// The values as a sparse matrix with every entry in column 0, times a vector that starts with 1.
int Cusparse(float* values, int64_t count, int* offsets, int64_t segments, int* zeros, float* one,
             float* sums, void* scratch, size_t bytes) {
  static cusparseHandle_t handle = nullptr;
  if (handle == nullptr && cusparseCreate(&handle) != CUSPARSE_STATUS_SUCCESS) return 1;
  cusparseSpMatDescr_t matrix = nullptr;
  cusparseDnVecDescr_t in = nullptr;
  cusparseDnVecDescr_t out = nullptr;
  const float keep = 1;
  const float drop = 0;
  size_t needed = 0;
  const bool failed =
      cusparseCreateCsr(&matrix, segments, count, count, offsets, zeros, values, CUSPARSE_INDEX_32I,
                        CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F) ||
      cusparseCreateDnVec(&in, count, one, CUDA_R_32F) ||
      cusparseCreateDnVec(&out, segments, sums, CUDA_R_32F) ||
      cusparseSpMV_bufferSize(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &keep, matrix, in, &drop,
                              out, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, &needed) ||
      needed > bytes ||
      cusparseSpMV(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &keep, matrix, in, &drop, out,
                   CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, scratch);
  cusparseDestroyDnVec(out);
  cusparseDestroyDnVec(in);
  cusparseDestroySpMat(matrix);
  return failed;
}

}  // extern "C"
