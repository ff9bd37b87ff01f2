// softmax, from two ordinary reduces: each segment's maximum, and then its sum of exponentials.

#include <algorithm>

#include "core/stages/scratch.h"
#include "core/stages/stages.h"

namespace segreduce::stages {
namespace {

class Softmax {
 public:
  Softmax(const Job& job, const JobShape& shape, Carver& carver)
      : job_(job),
        shape_(shape),
        edges_(job, shape, carver),
        own_scratch_(carver.Take(NormalizeScratchBytes(shape.items))),
        places_(PositionsSpec(shape.items, shape.segments + 1), carver),
        maxima_(ResultSpec(Op::kMax, job.values.spec, shape.segments), carver),
        sums_(ResultSpec(Op::kSoftmax, job.values.spec, shape.segments), carver) {}

  Job MaxJob() const {
    Job job = job_;
    job.operations = {{.op = Op::kMax, .skip_nan = job_.operations[0].skip_nan}};
    return job;
  }
  Job SumJob(const void* exponentials) const {
    return {{sums_.spec.WithRows(shape_.items), exponentials}, job_.segments, {{Op::kSum}}};
  }

  absl::Status Run(const CheckedJob& checked, const Workplace& place) const {
    SEGREDUCE_RETURN_IF_ERROR(edges_.Prepare(place.device));
    SEGREDUCE_ASSIGN_OR_RETURN(const bool taken, OfferToBackend(checked.segments(), place));
    if (!taken) SEGREDUCE_RETURN_IF_ERROR(RunSteps(checked, place));
    const Integers done({sums_.spec, place.results[0]});
    for (void* const result : place.results.subspan(1)) {
      SEGREDUCE_RETURN_IF_ERROR(place.device.Each(shape_.items * job_.values.spec.width,
                                                  Gather{{}, done, 1, {result, done.bytes()}}));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<bool> OfferToBackend(const SegmentFacts& facts, const Workplace& place) const {
    if (sums_.spec.dtype != DType::kF32) return false;
    const ArraySpec& values = job_.values.spec;
    const bool skip_nan = job_.operations[0].skip_nan;
    return place.device.Normalize({.items = Items(job_),
                                   .item_count = shape_.items,
                                   .skip_nan = skip_nan,
                                   .plain = values.dtype == DType::kF32 && !values.quantized() &&
                                            !job_.indices && !job_.where && !skip_nan,
                                   .begins = edges_.begins(),
                                   .segments = shape_.segments,
                                   .first = facts.highest() - facts.covered_items(),
                                   .last = facts.highest(),
                                   .result = static_cast<float*>(place.results[0])},
                                  own_scratch_);
  }

  absl::Status RunSteps(const CheckedJob& checked, const Workplace& place) const {
    Primitives& device = place.device;
    const int64_t width = job_.values.spec.width;
    const int64_t cells = shape_.items * width;
    const IntegersOut first{place.results[0], SizeOf(sums_.spec.dtype)};
    SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob maxima,
                               WithOperations(checked, MaxJob().operations));
    SEGREDUCE_RETURN_IF_ERROR(ReduceInto(maxima, maxima_, place));
    const Runs runs{{}, edges_.begins(), edges_.ends(), shape_.segments, width};
    SEGREDUCE_RETURN_IF_ERROR(device.Each(shape_.items, FindSegment{runs, places_.out()}));
    SEGREDUCE_RETURN_IF_ERROR(
        device.Each(cells, Exponentiate{Items(job_), job_.operations[0].skip_nan, places_.in(),
                                        shape_.segments, maxima_.in(), first}));

    SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob sums,
                               Certify(SumJob(first.data), checked.segments(), std::nullopt));
    SEGREDUCE_RETURN_IF_ERROR(ReduceInto(sums, sums_, place));
    const auto normalize = [&]<typename Real>(Real) -> Step {
      return Normalize<Real>{places_.in(), width, reinterpret_cast<const Real*>(sums_.data),
                             static_cast<Real*>(first.data)};
    };
    return device.Each(cells, first.bytes == 4 ? normalize(0.0F) : normalize(0.0));
  }

  static absl::Status ReduceInto(const CheckedJob& job, const NewArray& to,
                                 const Workplace& place) {
    void* const results[] = {to.data};
    return Reduce(job, {results, place.scratch, place.device});
  }

  const Job& job_;
  const JobShape& shape_;
  const SegmentEdges edges_;
  void* const own_scratch_;  // For a backend's own softmax.
  const NewArray places_;
  const NewArray maxima_;
  const NewArray sums_;
};

}  // namespace

int64_t SoftmaxScratchBytes(const Job& job, const JobShape& shape, BackendBytes backend) {
  Carver carver(nullptr);
  const Softmax softmax(job, shape, carver);
  const auto bytes_of = [&](const Job& part) {
    return ScratchBytes(part, UnroundedShape(part, shape.segments), backend);
  };
  return carver.taken_bytes() +
         std::max(bytes_of(softmax.MaxJob()), bytes_of(softmax.SumJob(nullptr)));
}

absl::Status ReduceSoftmax(const CheckedJob& job, const Workplace& place) {
  Carver carver(place.scratch);
  const Softmax softmax(job.job(), job.shape(), carver);
  return softmax.Run(job, {place.results, carver.rest(), place.device});
}

}  // namespace segreduce::stages
