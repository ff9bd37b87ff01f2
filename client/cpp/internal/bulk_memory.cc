#include "client/cpp/internal/bulk_memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace segreduce::client {

// glibc keeps up to twice the largest block that it has seen freed, counting those under 32 MiB.
// Unlike mallopt, this overrides nothing that the program has set.
void KeepFreedPages() {
  void* volatile block = std::malloc(30 << 20);
  std::free(block);
}

void CopyPastCache(std::span<const std::byte> from, std::byte* to) {
  size_t done = 0;
#ifdef __SSE2__
  done = std::min(from.size(), -reinterpret_cast<uintptr_t>(to) % sizeof(__m128i));
  std::memcpy(to, from.data(), done);
  for (; from.size() - done >= sizeof(__m128i); done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + done)));
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from.data() + done, from.size() - done);
}

}  // namespace segreduce::client
