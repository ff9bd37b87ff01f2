#include "tests/client/fixture.h"

namespace segreduce::client {
namespace {

using Keys = OneDaemon;
SEGREDUCE_ON_BOTH_TRANSPORTS(Keys);

using Flags = std::vector<uint8_t>;

TEST_P(Keys, IdsMasksWindowsAndAbsolutePositions) {
  const Ints values = {3, 1, 4, 1, 5};
  const Flags where = {1, 1, 0, 1, 1};
  const Ints ids = {1, 0, 99, 0, 1};
  Call call{.values = values,
            .segments = Segments::Ids(ids, 2),
            .operations = {{Op::kSum}},
            .where = where};
  EXPECT_THAT(FirstResult<int64_t>(client_.Reduce(call)), ElementsAre(2, 8));
  call.segments = Segments::Window(3);
  call.operations = {{.op = Op::kArgMax, .absolute = true}};
  EXPECT_THAT(FirstResult<int64_t>(client_.Reduce(call)), ElementsAre(0, 0, 0, 1, 4));
}

// Within a message, and beyond one.
TEST_P(Keys, AGroupingOfAnySizeFromAnywhere) {
  for (const int count : {6, 300'000}) {
    Ints keys(count);
    Flags where(count);
    for (int k = 0; k < count; ++k) {
      keys[k] = 5 - k % 3 * 7;
      where[k] = k % 3 != 1;
    }
    const Buffer resident = Must(client_.Upload(keys));
    for (const Input& input : {Input(keys), Input(SourceOf(keys)), Input(BufferRows(resident))}) {
      const Buffer grouping = Must(client_.Group({input, where}));
      const Groups groups = Must(client_.DownloadGroups(grouping));
      EXPECT_THAT(Elements<int64_t>(groups.keys), ElementsAre(-9, 5));
      EXPECT_THAT(Elements<int64_t>(groups.sizes), ElementsAre(count / 3, count / 3));
      EXPECT_THAT(
          FirstResult<int32_t>(client_.Reduce({Iota(count), GroupedBy(grouping), {{Op::kMax}}})),
          ElementsAre(count - 1, count - 3));
      EXPECT_EQ(Must(client_.ListBuffers()).size(), 2U);
      EXPECT_EQ(client_.Delete(grouping), absl::OkStatus());
    }
    EXPECT_EQ(client_.Delete(resident), absl::OkStatus());
  }
}

TEST_P(Keys, AGroupingFoundByNameFollowsIt) {
  Must(client_.Group({Ints{1, 1}}, {.name = "g"}));
  const Buffer found = Must(client_.GetBuffer("g"));
  EXPECT_EQ(ReasonOf(client_.Group({Ints{2, 1}}, {.name = "g"})), "NAME_TAKEN");
  Must(client_.Group({Ints{2, 1}}, {.name = "g", .replace = true}));
  EXPECT_THAT(Elements<int64_t>(Must(client_.DownloadGroups(found)).keys), ElementsAre(1, 2));
  EXPECT_THAT(FirstResult<int64_t>(client_.Reduce({Ints{3, 4}, GroupedBy(found), {{Op::kSum}}})),
              ElementsAre(4, 3));
}

TEST_P(Keys, AGroupingGivesBackItsLabels) {
  const Buffer labelled = Must(client_.Group({.keys = Ints{2, 1}, .labels = Flags{7, 8, 9}}));
  EXPECT_THAT(Elements<uint8_t>(Must(client_.DownloadGroups(labelled)).labels),
              ElementsAre(7, 8, 9));
  const Buffer bare = Must(client_.Group({Ints{2, 1}}));
  EXPECT_EQ(Must(client_.DownloadGroups(bare)).labels.spec().rows, 0);
}

TEST_P(Keys, AnArrayIsNoGrouping) {
  const Buffer array = Must(client_.Upload(Flags{1}));
  EXPECT_EQ(ReasonOf(client_.DownloadGroups(array)), "UNSUPPORTED");
  EXPECT_EQ(ReasonOf(client_.Reduce({Ints{1}, GroupedBy(array), {{Op::kSum}}})), "UNSUPPORTED");
  EXPECT_EQ(ReasonOf(client_.Group({Floats{1}})), "OFFSET_TYPE_NOT_INTEGRAL");
}

}  // namespace
}  // namespace segreduce::client
