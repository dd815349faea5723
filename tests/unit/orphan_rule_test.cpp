#include "orphan_rule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "launchers.h"

namespace cudaclean {
namespace {

using ledger::Role;

// `use` gets the line's words as a null-terminated list.
auto with_words(const std::string& line, auto use) {
  std::vector<std::string> words;
  std::istringstream stream(line);
  for (std::string word; std::getline(stream, word, '|');) words.push_back(word);
  std::vector<const char*> list(words.size() + 1);
  std::ranges::transform(words, list.begin(), &std::string::c_str);
  return use(list.data());
}

TEST(OrphanRule, ClimbsWorkerLinksUntilOneDecides) {
  using enum Ruling;
  using enum Fate;
  const auto under = [](Role role, Fate fate = kRuns) { return Link{role, Cut::kNone, fate}; };
  const Role fork = Role::kForkedWorker, wrapped = Role::kWrapped;
  const struct {
    const char* what;
    std::vector<Link> chain;
    Ruling by_default, with_all;
  } cases[] = {
      {"a fork of the killed", {under(fork, kKilled)}, kAbandoned, kAbandoned},
      {"a fork of the failed", {under(fork, kFailed)}, kLeft, kAbandoned},
      {"a rank of the failed", {under(Role::kRank, kFailed)}, kAbandoned, kAbandoned},
      {"a rank of a submitter", {under(Role::kRank, kSucceeded)}, kLeft, kLeft},
      {"a wrapped program of the failed", {under(wrapped, kFailed)}, kLeft, kAbandoned},
      {"a failed wrapper above a rank",
       {under(Role::kRank), under(wrapped, kFailed)},
       kAbandoned,
       kAbandoned},
      {"a plain child on the way",
       {under(fork), under(Role::kChild), under(fork, kKilled)},
       kNoWorker,
       kAbandoned},
      {"a cut on the way",
       {under(fork), {fork, Cut::kSession}, under(fork, kKilled)},
       kDetached,
       kDetached},
      {"a healthy tree", {under(fork), under(Role::kNone)}, kNoWorker, kNoWorker},
      {"an unknown end", {under(Role::kRank, kUnknown)}, kUnproven, kUnproven},
      {"the same, of one that awaits its ranks",
       {{Role::kRank, Cut::kNone, kUnknown, true}},
       kAbandoned,
       kAbandoned},
  };
  for (const auto& each : cases) {
    for (const bool all : {false, true}) {
      size_t next = 0;
      EXPECT_EQ(judge_chain(all, [&] { return each.chain.at(next++); }),
                all ? each.with_all : each.by_default)
          << each.what << (all ? ", with all" : "");
    }
  }
}

TEST(Launchers, AreKnownByTheirArguments) {
  using enum Program;
  const std::pair<const char*, Program> cases[] = {
      {"", kOther},
      {"-bash", kShell},
      {"/bin/sh|-c|uv run x", kShell},
      {"uv|--offline|run|train.py", kWrapper},
      {"uv|sync", kOther},
      {"/opt/conda/bin/python|/opt/conda/bin/conda|run|-n|e|python", kWrapper},
      {"python3.12|-u|-X|dev|bin/accelerate|launch|train.py", kWrapper},
      {"python|-m|accelerate.commands.launch|train.py", kWrapper},
      {"python|bin/deepspeed|train.py", kWrapper},
      {"python|train.py|--deepspeed|deepspeed", kOther},
      {"python|-X", kOther},
      {"python|-B|-c|from multiprocessing.spawn import spawn_main; spawn_main()", kPoolWorker},
      {"python|-m|joblib.externals.loky.backend.popen_loky_posix|--pipe|9", kPoolWorker},
      {"python|-c|import sys; from multiprocessing.forkserver import main; main()", kForkServer},
      {"python|-c|from multiprocessing.resource_tracker import main;main(3)", kOther},
  };
  for (const auto& [line, program] : cases)
    EXPECT_EQ(with_words(line, program_of), program) << line;
}

TEST(Launchers, GiveARankVariablesOfItsOwn) {
  const auto is_rank = [](const char* child, const char* starter) {
    const auto read = [](Words environment) { return RankVariables(environment); };
    return with_words(child, read).has_other_than(with_words(starter, read));
  };
  EXPECT_TRUE(is_rank("LOCAL_RANK=1", "LOCAL_RANK=0"));
  EXPECT_TRUE(is_rank("RANK=0|WORLD_SIZE=2", ""));
  EXPECT_TRUE(is_rank("PMIX_RANK=0", "PATH=/bin"));
  EXPECT_FALSE(is_rank("LOCAL_RANK=1|A=b", "LOCAL_RANK=1"));
  EXPECT_FALSE(is_rank("", "LOCAL_RANK=1"));
  EXPECT_FALSE(is_rank("RANK=8|LORA_RANK=8|LOCAL_RANK=", ""));
}

}  // namespace
}  // namespace cudaclean
