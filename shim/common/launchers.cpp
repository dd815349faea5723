#include "launchers.h"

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
  for (size_t at = 0; at < kNames.size(); ++at) {
    const std::string_view value = value_in(environment, kNames[at]);
    if (!value.empty()) hashes_[at] = std::hash<std::string_view>()(value) | 1U;
  }
  // Alone, RANK may be a matrix's.
  if (hashes_[0] != 0 && value_in(environment, "WORLD_SIZE").empty()) hashes_[0] = 0;
}

bool RankVariables::differ(const RankVariables& starters, size_t from) const {
  for (size_t at = from; at < hashes_.size(); ++at) {
    if (hashes_[at] != 0 && hashes_[at] != starters.hashes_[at]) return true;
  }
  return false;
}

}  // namespace cudaclean
