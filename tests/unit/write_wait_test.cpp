// How long each kind of output holds a signal back, on a clock of our own.
#include "write_wait.h"

#include <gtest/gtest.h>

#include <vector>

namespace cudaclean {
namespace {

using enum WriteWait::Heed;

constexpr uint64_t kTenth = 100'000'000;
constexpr int kForEver = 1'000'000;

constexpr Output kUpload{.bytes = 8 << 10};
constexpr Output kChatter{.bytes = 4 << 10, .logged = true};
constexpr Output kSave{.bytes = 1 << 20, .file_bytes = 1 << 20, .has_file = true};
constexpr Output kTrickle{.bytes = 10, .file_bytes = 10, .has_file = true};
constexpr Output kOpenFile{.has_file = true};

struct Case {
  const char* what;
  WriteWait::Heed heed;
  Output first;
  int seconds;
  Output then;
  int held_seconds;
};

const Case kCases[] = {
    {"a save of twenty minutes", kOnlyFlows, kSave, 1200, {}, 1203},
    {"one that never ends", kOnlyFlows, kSave, kForEver, {}, 1800},
    {"one that stalls with its file open", kOnlyFlows, kSave, 10, kOpenFile, 40},
    {"an fsync() of five minutes", kFiles, {.has_file = true, .is_blocked = true}, 300, {}, 300},
    {"a slow upload", kOnlyFlows, kUpload, 80, {}, 83},
    {"one whose server has stopped reading", kOnlyFlows, kUpload, 8, {.has_backlog = true}, 60},
    {"a log", kFiles, kChatter, kForEver, {}, 3},
    {"a slow file before a TERM that is handled", kOnlyFlows, kTrickle, kForEver, {}, 1},
    {"the same before one that is not", kFiles, kTrickle, 20, {}, 23},
    {"the same for ever", kFiles, kTrickle, kForEver, {}, 60},
    {"a file that was opened after TERM", kAnything, {.has_new_file = true}, 20, {}, 23},
};

TEST(WriteWait, HoldsASignalWhileDataFlowsAndNoLongerThanItsLimit) {
  for (const Case& each : kCases) {
    WriteWait wait(each.heed, true, 0, 0);
    int tenths = 0;
    while (tenths * kTenth < wait.until_ns()) {
      ++tenths;
      wait.take(tenths <= each.seconds * 10 ? each.first : each.then, tenths * kTenth);
    }
    EXPECT_EQ(tenths / 10, each.held_seconds) << each.what;
  }
}

// The bytes that count as uploaded in the last ten of a hundred looks.
uint64_t uploaded(std::vector<SocketCount> (*sockets_at)(uint64_t look)) {
  Traffic traffic;
  uint64_t bytes = 0;
  for (uint64_t look = 0; look < 100; ++look) {
    const uint64_t now = traffic.update(sockets_at(look)).uploaded;
    if (look >= 90) bytes += now;
  }
  return bytes;
}

TEST(Traffic, TellsAnUploadFromAnExchangeAndADownload) {
  using Sockets = std::vector<SocketCount>;
  EXPECT_EQ(uploaded([](uint64_t at) { return Sockets{{1, at * 50, 0}}; }), 500U);
  // A new connection for each part.
  EXPECT_EQ(uploaded([](uint64_t at) { return Sockets{{at + 1, 50, 0}}; }), 500U);
  // Beside a faster download.
  EXPECT_EQ(uploaded([](uint64_t at) { return Sockets{{1, at * 50, 0}, {2, 0, at * 900}}; }), 500U);
  EXPECT_EQ(uploaded([](uint64_t at) { return Sockets{{2, 0, at * 900}}; }), 0U);
  // A ring sends to one neighbour, and receives as much from the other a little later.
  EXPECT_EQ(uploaded([](uint64_t at) {
              return Sockets{{1, (at + 1) / 2 * 900, 0}, {2, 0, at / 2 * 900}};
            }),
            0U);
}

}  // namespace
}  // namespace cudaclean
