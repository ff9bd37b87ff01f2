#include <segreduce/client.h>

#include <iostream>
#include <vector>

using segreduce::Op;
using segreduce::client::Client;
using segreduce::client::Segments;

absl::Status Run(const char* address) {
  SEGREDUCE_ASSIGN_OR_RETURN(const Client client, Client::Create(address));
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  SEGREDUCE_ASSIGN_OR_RETURN(const auto buffer, client.Upload(values));

  const std::vector<int> offsets = {0, 2, 2, 6};
  SEGREDUCE_ASSIGN_OR_RETURN(const auto reply,
                             client.Reduce({buffer, Segments::Offsets(offsets), {{Op::kSum}}}));
  SEGREDUCE_ASSIGN_OR_RETURN(const auto sums, reply.results[0].As<float>());
  for (const float sum : sums) std::cout << sum << '\n';  // 3, 0 and 18
  return client.Delete(buffer);
}

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "localhost:50051");
  if (!status.ok()) std::cerr << segreduce::ReasonOf(status) << ": " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
