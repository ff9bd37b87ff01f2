#pragma once

#include "core/ops/extremes.h"
#include "core/ops/log_sum_exp.h"
#include "core/ops/moments.h"
#include "core/ops/product.h"
#include "core/ops/sums.h"
#include "core/ops/whole_moments.h"

namespace segreduce {

// Returns visit(T{}) for the item type whose accumulators read `dtype`: one of eight, not twelve.
template <typename Visitor>
decltype(auto) VisitItemType(DType dtype, Visitor&& visit) {
  return VisitDType(dtype, [&]<typename T>(T) {
    return visit(std::conditional_t<std::is_integral_v<T>, Unsigned<sizeof(T)>, T>{});
  });
}

// Calls visit(accumulator) for a pass that reads items.
template <typename T, typename Visitor>
void VisitAccumulator(const Pass& pass, Visitor&& visit) {
  switch (pass.family) {
    case Family::kLength:
      return;
    case Family::kSum:
      return visit(Sum<T>{{pass}});
    case Family::kTally:
      if constexpr (!kSmallInteger<T>) visit(Tally<T, false>{{pass}});
      return;
    case Family::kWeighted:
      if constexpr (!std::is_integral_v<T>) visit(Tally<T, true>{{pass}});
      return;
    case Family::kProduct:
      return visit(Product<T>{{pass}});
    case Family::kExtreme:
      return visit(Extreme<T>{{{pass}}});
    case Family::kArgExtreme:
      return visit(ArgExtreme<T>{{{pass}}});
    case Family::kMoments:
      if constexpr (kSmallInteger<T>) {
        return visit(WholeMoments<T>{{pass}});
      } else {
        if constexpr (!std::is_integral_v<T>) {
          if (pass.skip_nan) return visit(Moments<T, true>{{pass}});
        }
        return visit(Moments<T, false>{{pass}});
      }
    case Family::kSummary:
      return visit(Summary<T>{{{pass}}});
    case Family::kLogSumExp:
      return visit(LogSumExp<T>{{pass}});
  }
}

}  // namespace segreduce
