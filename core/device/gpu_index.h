#pragma once

#include <compare>
#include <map>

namespace segreduce {

// The number that CUDA gives a device. It is never a position in a list: a pool may be {2, 5}.
class GpuIndex {
 public:
  constexpr explicit GpuIndex(int number) : number_(number) {}
  constexpr int number() const { return number_; }
  constexpr auto operator<=>(const GpuIndex&) const = default;

 private:
  int number_;
};

// One T for each of some devices. Only a GpuIndex finds an entry, and entries never move.
template <typename T>
using PerGpu = std::map<GpuIndex, T>;

}  // namespace segreduce
