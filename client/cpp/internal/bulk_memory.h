#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// For downloads that are far larger than the caches.
namespace segreduce::client {

inline constexpr int64_t kBulkBytes = 128 << 20;

// Lets malloc keep gRPC's receive buffers. Otherwise it returns their pages, and most of a
// download's time goes into faulting them in again.
void KeepFreedPages();

// Copies without first reading the destination into the cache.
void CopyPastCache(std::span<const std::byte> from, std::byte* to);

}  // namespace segreduce::client
