// Passes POSITION elements everywhere that the client takes positions, with every operation.

#include <segreduce/client.h>

#include <array>
#include <utility>

#ifndef POSITION
#define POSITION int
#endif

namespace segreduce::client {

// A compiler reports a failed assertion once for each type, so each use has a type of its own.
template <size_t Use>
const std::array<POSITION, Use + 1> kPositions{};

Call CallOf(Op op) { return {.operations = {{op}}}; }

template <size_t Row>
std::vector<Call> CallsWithOperation() {
  static const std::vector<int> good = {0};
  std::vector<Call> calls(5, CallOf(kOps[Row].op));
  calls[0].segments = Segments::Offsets(kPositions<5 * Row + 1>);
  calls[1].segments = Segments::Ranges(kPositions<5 * Row + 2>, good);
  calls[2].segments = Segments::Ranges(good, kPositions<5 * Row + 3>);
  calls[3].segments = Segments::Lengths(kPositions<5 * Row + 4>);
  calls[4].indices = kPositions<5 * Row + 5>;
  return calls;
}

absl::Status UsePositions(const Client& client) {
  [&]<size_t... Row>(std::index_sequence<Row...>) {
    (client.ReduceMany(CallsWithOperation<Row>()), ...);
  }(std::make_index_sequence<kOps.size()>());
  return client.WriteIndexed({}, kPositions<0>, {});
}

}  // namespace segreduce::client
