// Random actions on a pool that is short of memory and fails some allocations, checked against
// plain vectors.

#include <algorithm>
#include <atomic>
#include <map>
#include <random>

#include "tests/core/pool/rig.h"

namespace segreduce {
namespace {

using std::chrono::seconds;

constexpr int64_t kBudgetBytes = 24 * kKiB;

using Tally = std::map<std::string, int>;

// One tenant's buffers as they should be, and the actions that change them.
class Player {
 public:
  // A player who shares the pool leaves the clock alone, so that nothing expires under the others.
  Player(Rig& rig, const std::string& tenant, unsigned seed, bool alone)
      : rig_(rig), user_(rig.As({tenant})), random_(seed), alone_(alone) {}

  void Step() {
    const int64_t action = Draw(100);
    if (action < 20 || buffers_.empty()) return Upload();
    if (action < 38) return Write();
    if (action < 78) return Reduce();
    if (action < 88) return Read();
    if (action < 96 || !alone_) return Delete();
    PassTime();
  }

  void CheckAll() {
    std::vector<std::string> listed;
    for (const BufferState& state : Must(rig_.pool->ListBuffers(user_.caller)).buffers) {
      listed.push_back(state.id);
      EXPECT_FALSE(state.devices.empty());
    }
    std::vector<std::string> expected;
    expected.reserve(buffers_.size());
    for (const Modelled& buffer : buffers_) expected.push_back(buffer.state.id);
    std::ranges::sort(expected);
    EXPECT_EQ(listed, expected);
  }

  void DeleteAll() {
    while (!buffers_.empty()) Delete();
  }

  const Tally& tally() const { return tally_; }

 private:
  struct Modelled {
    BufferState state;
    Numbers values;
    TimePoint last_use;
  };

  int64_t Draw(int64_t count) { return static_cast<int64_t>(random_() % count); }
  Numbers DrawNumbers(int64_t count, int64_t below) {
    Numbers numbers(count);
    for (int64_t& number : numbers) number = Draw(below);
    return numbers;
  }
  std::optional<GpuIndex> DrawDevice() {
    const std::vector<DeviceState> devices = rig_.pool->ListDevices();
    if (Draw(2) == 0) return std::nullopt;
    return devices[Draw(std::ssize(devices))].info.index;
  }
  Modelled& Use() {
    Modelled& buffer = buffers_[Draw(std::ssize(buffers_))];
    buffer.last_use = rig_.clock.Now();
    return buffer;
  }
  BufferKey KeyFor(const Modelled& buffer) {
    const bool by_name = !buffer.state.name.empty() && Draw(2) == 0;
    return by_name ? BufferKey::Name(buffer.state.name) : Key(buffer.state);
  }
  std::pair<BufferSlice, Numbers> DrawSlice() {
    const Modelled& buffer = Use();
    const int64_t begin = Draw(2) * Draw(std::ssize(buffer.values));
    const int64_t end = begin + 1 + Draw(std::ssize(buffer.values) - begin);
    return {{KeyFor(buffer), begin, end},
            Numbers(buffer.values.begin() + begin, buffer.values.begin() + end)};
  }

  // Want of memory may fail any action, which must then change nothing.
  bool Succeeded(const std::string& action, const absl::Status& status) {
    const bool injected = status.message() == "injected";
    ++tally_[status.ok() ? action : injected ? "injected" : "full"];
    EXPECT_TRUE(status.ok() || HasReason(status, reason::kDeviceMemoryFull)) << status;
    return status.ok();
  }

  void Upload() {
    const Numbers values = DrawNumbers(1 + Draw(Draw(2) == 0 ? 8 : 800), 12);
    const NewBuffer request{.name = Draw(2) == 0 ? "" : std::to_string(Draw(4)),
                            .replace = Draw(2) == 0,
                            .ttl = seconds(1 + Draw(40)),
                            .device = DrawDevice()};
    const auto rival = std::ranges::find_if(buffers_, [&](const Modelled& buffer) {
      return !request.name.empty() && buffer.state.name == request.name;
    });
    const absl::StatusOr<BufferState> state = user_.Upload(values, request);
    if (rival != buffers_.end() && !request.replace) {
      EXPECT_TRUE(FailsWith(state, reason::kNameTaken));
    } else if (Succeeded("upload", state.status())) {
      if (rival != buffers_.end()) buffers_.erase(rival);
      buffers_.push_back({*state, values, rig_.clock.Now()});
    }
  }

  void Write() {
    Modelled& buffer = Use();
    const int64_t size = std::ssize(buffer.values);
    const int64_t first = Draw(size);
    const Numbers rows = DrawNumbers(1 + Draw(size - first), 12);
    const int64_t form = Draw(3);
    const Numbers indices =
        form == 0 ? DrawNumbers(std::ssize(rows), size) : Iota(std::ssize(rows), first);
    const std::array<BufferWrite, 3> writes = {
        IndexedWrite{indices, rows}, RowsWrite{first, rows},
        BytesWrite{8 * first, std::as_bytes(std::span(rows))}};
    if (!Succeeded("write", user_.Write(KeyFor(buffer), writes[form]))) return;
    for (size_t k = 0; k < rows.size(); ++k) buffer.values[indices[k]] = rows[k];
  }

  void Reduce() {
    auto [slice, items] = DrawSlice();
    Call call = Sum(slice, {});
    bool valid = true;
    if (Draw(3) == 0) {
      const auto [index_slice, indices] = DrawSlice();
      call.indices = index_slice;
      const Numbers values = std::exchange(items, {});
      for (const int64_t index : indices) {
        valid &= index < std::ssize(values);
        items.push_back(valid ? values[index] : 0);
      }
    }
    Numbers offsets = DrawNumbers(2 + Draw(6), std::ssize(items) + 1);
    std::ranges::sort(offsets);
    call.segments = Segments::Offsets(offsets);
    const ReduceSettings settings{
        DrawDevice(), Draw(8) == 0 ? std::optional(KeepResults{"", seconds(9)}) : std::nullopt};

    const absl::StatusOr<Answer> answer = user_.Reduce(call, settings);
    if (!valid && HasReason(answer.status(), reason::kIndexOutOfRange)) {
      ++tally_["bad index"];
      return;
    }
    if (!Succeeded("reduce", answer.status())) return;
    ASSERT_TRUE(valid);
    EXPECT_EQ(answer->outcome.device->index,
              settings.device.value_or(answer->outcome.device->index));
    Numbers sums(offsets.size() - 1);
    for (size_t s = 0; s < sums.size(); ++s) {
      for (int64_t k = offsets[s]; k < offsets[s + 1]; ++k) sums[s] += items[k];
    }
    if (settings.keep) {
      buffers_.push_back({answer->outcome.kept.at(0), sums, rig_.clock.Now()});
    } else {
      EXPECT_EQ(answer->results.at(0), sums);
    }
  }

  void Read() {
    const auto [slice, values] = DrawSlice();
    EXPECT_EQ(Must(user_.Read(slice)), values);
    ++tally_["read"];
  }

  void Delete() {
    const auto buffer = buffers_.begin() + Draw(std::ssize(buffers_));
    Must(rig_.pool->DeleteBuffer(user_.caller, KeyFor(*buffer)));
    EXPECT_TRUE(FailsWith(user_.Read(Whole(buffer->state)), reason::kBufferNotFound));
    buffers_.erase(buffer);
    ++tally_["delete"];
  }

  void PassTime() {
    rig_.Advance(seconds(Draw(8)));
    tally_["expiry"] += static_cast<int>(std::erase_if(buffers_, [&](const Modelled& buffer) {
      return buffer.last_use + buffer.state.ttl <= rig_.clock.Now();
    }));
  }

  Rig& rig_;
  User user_;
  std::mt19937 random_;
  bool alone_;
  std::vector<Modelled> buffers_;
  Tally tally_;
};

FaultHook FailingEvery(int period, std::atomic<int>& allocations) {
  return [period, &allocations](GpuIndex, DeviceCall call) {
    const bool fails = call == DeviceCall::kAllocate &&
                       allocations.fetch_add(1, std::memory_order_relaxed) % period == 0;
    return fails ? Error(reason::kDeviceMemoryFull, "injected") : absl::OkStatus();
  };
}

class ModelTest : public testing::TestWithParam<std::vector<int>> {};
INSTANTIATE_TEST_SUITE_P(Pools, ModelTest,
                         testing::Values(std::vector{1}, std::vector{2, 5}, std::vector{3, 0}));

TEST_P(ModelTest, OneCallerAlwaysMatchesTheModel) {
  Tally tally;
  for (const unsigned seed : {1, 2, 3, 4}) {
    Rig rig({.devices = GetParam(), .budget_bytes = kBudgetBytes});
    std::atomic<int> allocations = 0;
    rig.hook = FailingEvery(17, allocations);
    Player player(rig, "", seed, /*alone=*/true);
    for (int step = 0; step < 2500; ++step) {
      player.Step();
      player.CheckAll();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
    for (const auto& [event, count] : player.tally()) tally[event] += count;
    for (const DeviceState& device : rig.pool->ListDevices()) {
      if (GetParam().size() > 1) tally["eviction"] += static_cast<int>(device.evictions);
    }
    rig.ExpectNoLeak();
  }
  EXPECT_EQ(tally.size(), GetParam().size() > 1 ? 10U : 9U) << "some kind of event never happened";
  for (const auto& [event, count] : tally) EXPECT_GT(count, 10) << event;
}

// All players also overwrite, replace and sum one buffer, whose elements are always all equal.
void ContendForSharedBuffer(const Rig& rig, int64_t turn, int device) {
  constexpr int64_t kRows = 128;
  const Numbers values(kRows, turn);
  const BufferSlice shared{BufferKey::Name("shared")};
  absl::Status status;
  if (turn % 16 == 0) {
    status = rig.Upload(values, {.name = "shared", .replace = true}).status();
  } else if (turn % 4 == 0) {
    status = rig.Write(shared.key, RowsWrite{0, values});
    if (HasReason(status, reason::kBufferNotFound)) return;  // It was replaced under the stream.
  } else {
    const auto answer =
        rig.Reduce({shared, Segments::FixedLength(kRows), {{Op::kMin}, {Op::kMax}}}, On(device));
    status = answer.status();
    EXPECT_TRUE(!answer.ok() || answer->results[0] == answer->results[1]) << "saw half a write";
  }
  EXPECT_TRUE(status.ok() || HasReason(status, reason::kDeviceMemoryFull)) << status;
}

TEST_P(ModelTest, ConcurrentCallersEachMatchTheirModel) {
  constexpr int kPlayers = 6;
  for (const bool strict : {true, false}) {
    Rig rig({.devices = GetParam(),
             .budget_bytes = 3 * kBudgetBytes,
             .pool = {.streams_per_device = 2, .urgent_streams_per_device = 2},
             .strict = strict});
    Must(rig.Upload(Numbers(128, 0), {.name = "shared"}));
    std::atomic<int> allocations = 0;
    rig.hook = FailingEvery(17, allocations);
    const auto play = [&](int number) {
      Player player(rig, std::to_string(number), number, /*alone=*/false);
      for (int step = 0; step < 800 && !HasFailure(); ++step) {
        player.Step();
        ContendForSharedBuffer(rig, step, GetParam()[number % GetParam().size()]);
        if (step % 20 != 0) continue;
        // A vanished client's buffer, which expires while the others work.
        rig.As({"vanished"}).Upload({1}, {.ttl = Duration(1)}).IgnoreError();
        rig.Advance(Duration(1));
      }
      player.CheckAll();
      player.DeleteAll();
      return player.tally().at("reduce");
    };
    std::vector<std::future<int>> players(kPlayers);
    for (int i = 0; i < kPlayers; ++i) players[i] = Start([&, i] { return play(i); });
    for (auto& player : players) EXPECT_GT(player.get(), 0);
    rig.Advance(seconds(1));
    rig.ExpectNoLeak();
  }
}

}  // namespace
}  // namespace segreduce
