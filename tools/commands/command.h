// How a command declares itself. Only main.cpp includes CLI11, which is slow to compile.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace cudaclean {

// Exit codes. A command that throws gives kCouldNotTell, with the exception's message.
inline constexpr int kFine = 0;
inline constexpr int kFindings = 1;
inline constexpr int kCouldNotTell = 2;

inline constexpr char kGraceHelp[] = "Time before SIGKILL (default 2m with a handler, else 10s)";

inline constexpr char kReleaseWaitHelp[] =
    "How long to wait for an ended process's memory to come back (default 2m)";

class Options {
 public:
  explicit Options(CLI::App& app) : app_(app) {}

  void flag(const char* names, bool& value, const char* help);
  void text(const char* names, const char* placeholder, std::string& value, const char* help);
  void texts(const char* names, const char* placeholder, std::vector<std::string>& values,
             const char* help);
  void pids(const char* names, std::vector<int>& values, const char* help);
  void pid(const char* names, std::optional<int>& value, const char* help);
  void size(const char* names, std::optional<uint64_t>& value, const char* help);
  // For a whole job's memory, where a small bare number is a mistake.
  void large_size(const char* names, std::optional<uint64_t>& value, const char* help);
  void time(const char* names, std::optional<std::chrono::nanoseconds>& value, const char* help);
  // All that follows "--", or the first word that is no option. Required.
  void command(std::vector<std::string>& words);
  // For calls that only the shim makes: --help, the man pages and completion leave these out.
  void hidden(const char* name, std::string& value);
  void hidden(const char* name, bool& value);

 private:
  CLI::App& app_;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Options& options) = 0;
  virtual int run() = 0;
};

struct CommandInfo {
  int rank;  // its place in --help
  const char* name;
  const char* summary;
  const char* example;
  bool hidden = false;  // from the overview, the man pages and completion
};

bool register_command(const CommandInfo& info, std::unique_ptr<Command> command);

}  // namespace cudaclean
