// How launchers and their workers are known. Nothing here allocates.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cudaclean {

using Words = const char* const*;  // a null-terminated list: arguments, or an environment

enum class Program {
  kOther,
  kShell,       // passes a chain on only if a launcher runs it
  kWrapper,     // exists only to run its child
  kPoolWorker,  // of multiprocessing or loky
  kForkServer,  // forks multiprocessing's workers, which keep its arguments
};

Program program_of(Words arguments);

constexpr bool is_of_pool(Program program) {
  return program == Program::kPoolWorker || program == Program::kForkServer;
}

// Empty if it is not set.
std::string_view value_in(Words environment, std::string_view name);

// The values of the variables by which launchers tell their ranks apart.
class RankVariables {
 public:
  constexpr RankVariables() = default;
  explicit RankVariables(Words environment);

  bool any() const { return has_other_than({}); }
  // Whether some are not the starter's own, and so were given to this process alone.
  bool has_other_than(const RankVariables& starters) const { return differ(starters, 0); }
  bool is_from_torchrun(const RankVariables& starters) const { return differ(starters, kGeneral); }

 private:
  static constexpr size_t kGeneral = 5;  // the rest are torchrun's
  static constexpr std::array<std::string_view, 7> kNames = {"RANK",
                                                             "LOCAL_RANK",
                                                             "PMI_RANK",
                                                             "PMIX_RANK",
                                                             "OMPI_COMM_WORLD_RANK",
                                                             "TORCHELASTIC_RUN_ID",
                                                             "TORCHELASTIC_ERROR_FILE"};
  bool differ(const RankVariables& starters, size_t from) const;

  std::array<size_t, kNames.size()> hashes_{};  // 0 where it is not set
};

// Set by the launchers that never leave a rank running on purpose, and not by hand.
inline constexpr std::string_view kAwaitedRankVariables[] = {"TORCHELASTIC_RESTART_COUNT",
                                                             "OMPI_COMM_WORLD_RANK"};

}  // namespace cudaclean
