#include "ending_rule.h"

#include <gtest/gtest.h>

namespace cudaclean {
namespace {

using namespace std::chrono_literals;
using enum TermHandler;

struct Case {
  const char* what;
  Condition condition;
  Treatment treatment;
};

const Case kCases[] = {
    {"a fork that has let go", {.keeps_memory = false, .handler = kInherited}, {}},
    {"the same, handling a signal", {.keeps_memory = false, .had_term = true}, {}},
    {"a forked holder", {.only_forked = true}, {true, false, 0s}},
    {"one that has set a handler", {.only_forked = true, .handler = kOwn}, {true, false, 0s}},
    {"a worker with its parent's handler", {.handler = kInherited}, {true, false, 0s}},
    {"one in which that runs", {.handler = kInherited, .had_term = true}, {true, false, 2min}},
    {"a worker that has had TERM", {.handler = kOwn, .had_term = true}, {true, false, 2min}},
    {"one that has just had INT", {.since_other_signal = 1s}, {true, false, 2min}},
    {"one that had USR1 long ago",
     {.handler = kOwn, .since_other_signal = 2min},
     {true, true, 2min}},
    {"one that has outlasted INT and the user's deadline",
     {.since_other_signal = 1s, .past_deadline = true},
     {true, true, 10s}},
    {"the same after TERM", {.had_term = true, .past_deadline = true}, {true, false, 2min}},
    {"a worker with its own handler", {.handler = kOwn}, {true, true, 2min}},
    {"any other", {}, {true, true, 10s}},
};

TEST(EndingRule, GivesEachConditionItsTreatmentAndAGraceReplacesBothWaits) {
  for (const Case& each : kCases) {
    SCOPED_TRACE(each.what);
    EXPECT_EQ(treatment_of(each.condition, std::nullopt), each.treatment);
    Treatment with_grace = each.treatment;
    if (with_grace.wait != 0s) with_grace.wait = 7s;
    EXPECT_EQ(treatment_of(each.condition, 7s), with_grace);
  }
}

}  // namespace
}  // namespace cudaclean
