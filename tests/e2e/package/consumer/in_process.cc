// Links the installed kernels, and prints why host memory is refused, with or without a GPU.

#include <segreduce/core.h>

#include <iostream>
#include <vector>

int main() {
  const std::vector<float> values = {1, 2};
  std::vector<float> sums(1);
  const segreduce::DeviceJob job{
      values, segreduce::DeviceSegments::FixedLength(2), {{segreduce::Op::kSum}}};
  std::cout << segreduce::ReasonOf(segreduce::ReduceOnDevice(job, {std::span(sums)}, nullptr));
}
