#include "launchers.h"

#include <algorithm>
#include <functional>

#include "files.h"

namespace cudaclean {
namespace {

// timeout and time are here because users kill them to let their command run on.
constexpr std::string_view kShells =
    "sh bash dash ash zsh ksh mksh rbash fish csh tcsh busybox nu xonsh timeout time";

struct Wrapper {
  std::string_view programs;  // or Python modules
  std::string_view command;   // empty if it has none
};
constexpr Wrapper kWrappers[] = {
    {"uv conda mamba micromamba", "run"},
    {"accelerate accelerate.commands.accelerate_cli", "launch"},
    {"accelerate-launch accelerate.commands.launch deepspeed deepspeed.launcher.runner", ""},
};

constexpr std::pair<std::string_view, Program> kPoolCode[] = {
    {"from multiprocessing.spawn import spawn_main", Program::kPoolWorker},
    {"import sys; from multiprocessing.forkserver import main", Program::kForkServer},
    {"from multiprocessing.forkserver import main", Program::kForkServer},
};
constexpr std::string_view kPoolModules =
    "joblib.externals.loky.backend.popen_loky_posix loky.backend.popen_loky_posix";

// `name` is a program, a script or a module, and `rest` its arguments.
Program program_named(std::string_view name, Words rest) {
  if (is_among(name, kPoolModules)) return Program::kPoolWorker;
  for (const Wrapper& wrapper : kWrappers) {
    if (!is_among(name, wrapper.programs)) continue;
    if (wrapper.command.empty()) return Program::kWrapper;
    for (; *rest != nullptr; ++rest) {
      if (wrapper.command == *rest) return Program::kWrapper;
    }
  }
  return Program::kOther;
}

}  // namespace

Program program_of(Words arguments) {
  if (arguments == nullptr || *arguments == nullptr) return Program::kOther;
  std::string_view name = file_name(*arguments);
  if (name.starts_with('-')) name.remove_prefix(1);  // a login shell
  if (is_among(name, kShells)) return Program::kShell;
  // Past an interpreter's options. A pool may run one under any name.
  Words rest = arguments + 1;
  for (; *rest != nullptr && **rest == '-' && rest[1] != nullptr; ++rest) {
    const std::string_view option = *rest;
    if (option == "-m") return program_named(rest[1], rest + 2);
    if (option == "-X" || option == "-W") ++rest;
    if (option != "-c") continue;
    for (const auto& [code, program] : kPoolCode) {
      if (std::string_view(rest[1]).starts_with(code)) return program;
    }
    return Program::kOther;
  }
  return name.starts_with("python") && *rest != nullptr ? program_named(file_name(*rest), rest + 1)
                                                        : program_named(name, arguments + 1);
}

std::string_view value_in(Words environment, std::string_view name) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (*entry == name[0] && std::strncmp(entry, name.data(), name.size()) == 0 &&
        entry[name.size()] == '=') {
      return entry + name.size() + 1;
    }
  }
  return {};
}

RankVariables::RankVariables(Words environment) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    std::string_view entry = *environment;
    const std::string_view name = take_until(entry, '=');
    set(name, entry, false);
  }
}

void RankVariables::set(std::string_view name, std::string_view value, bool overwrite) {
  const auto index = static_cast<size_t>(std::ranges::find(kNames, name) - kNames.begin());
  if (index == kNames.size() || value.empty() || (!overwrite && hashes_[index] != 0)) return;
  // This one tells the ranks of a nested torchrun, if it is a path that torchrun has made up.
  if (index == kErrorFile && value.find("/attempt_") == value.npos) return;
  hashes_[index] = std::hash<std::string_view>()(value) | 1U;
}

// Alone, RANK may be a matrix's.
size_t RankVariables::hash_at(size_t index) const {
  return index == kRank && hashes_[kWorldSize] == 0 ? 0 : hashes_[index];
}

bool RankVariables::differs(const RankVariables& starters, size_t index) const {
  return hash_at(index) != 0 && hash_at(index) != starters.hash_at(index);
}

bool RankVariables::has_other_than(const RankVariables& starters) const {
  for (size_t index = 0; index <= kLastGeneral; ++index) {
    if (differs(starters, index)) return true;
  }
  return is_from_torchrun(starters);
}

bool RankVariables::is_from_torchrun(const RankVariables& starters) const {
  return hashes_[kRunId] != 0 && hashes_[kRestartCount] != 0 &&
         (differs(starters, kRunId) || differs(starters, kErrorFile));
}

}  // namespace cudaclean
