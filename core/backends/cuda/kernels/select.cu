#include <algorithm>

#include "core/backends/cuda/kernels/select_long.cuh"
#include "core/backends/cuda/kernels/select_short.cuh"
#include "core/backends/cuda/kernels/stage_launch.h"

namespace segreduce::cuda {
namespace {

// Each piece but a run's last is full, and a listed run is not short.
constexpr int64_t MostPieces(int64_t entries) {
  return entries / kPieceKeys + entries / kLongestShortRun;
}
constexpr int64_t BacklogBytes(int64_t entries) {
  return sizeof(Backlog::Sizes) + entries / kPieceKeys * sizeof(Meeting) +
         MostPieces(entries) * sizeof(Backlog::Piece);
}
static_assert(BacklogBytes(kPieceKeys) <=
              stages::SortScratchBytes(kPieceKeys) - stages::SortScratchBytes(0));

template <typename Key>
cudaError_t Select(const Selection& selection, void* scratch, const Queue& queue) {
  const int64_t entries = selection.runs.slab.entries();
  const int64_t runs = selection.runs.count();
  const bool has_long = selection.longest > kLongestShortRun;
  const int64_t meetings =
      selection.longest > kPieceKeys ? std::min(entries / kPieceKeys, runs) : 0;
  Backlog backlog{static_cast<Backlog::Sizes*>(scratch)};
  backlog.meetings = reinterpret_cast<Meeting*>(backlog.sizes + 1);
  backlog.pieces = reinterpret_cast<Backlog::Piece*>(backlog.meetings + meetings);
  if (has_long) {
    cudaMemsetAsync(scratch, 0, sizeof(Backlog::Sizes) + meetings * sizeof(Meeting), queue.stream);
  }

  const int runs_per_block = static_cast<int>(std::clamp<int64_t>(
      runs / (queue.multiprocessors * 32), kSelectThreads / 32, kMostRunsOfBlock));
  SelectShortKernel<Key><<<(runs - 1) / runs_per_block + 1, kSelectThreads, 0, queue.stream>>>(
      selection, backlog, runs_per_block);
  if (!has_long) return cudaGetLastError();

  const int64_t blocks = std::min<int64_t>(
      std::min(MostPieces(entries), runs + entries / kPieceKeys), queue.multiprocessors * 32);
  for (int shift = selection.key_bits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    SelectLongKernel<Key><<<std::max<int64_t>(blocks, 1), kSelectThreads, 0, queue.stream>>>(
        selection, backlog, shift);
    if (meetings == 0) break;
  }
  return cudaGetLastError();
}

}  // namespace

cudaError_t LaunchSelection(const Selection& selection, void* scratch, const Queue& queue) {
  return (selection.key_bits <= 32 ? Select<uint32_t> : Select<uint64_t>)(selection, scratch,
                                                                          queue);
}

}  // namespace segreduce::cuda
