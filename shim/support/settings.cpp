#include "support/settings.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "ledger_format.h"
#include "support/log.h"
#include "units.h"

namespace cudaclean {
namespace {

const Settings* loaded = nullptr;  // never freed: read until the process ends

class Reader {
 public:
  // Empty when unset. A set-user-id program takes no settings from its caller.
  static std::string text(const char* name) {
    const char* value = secure_getenv(name);
    return value != nullptr ? value : "";
  }

  // Absolute, because the job may change its directory.
  static std::string path(const char* name, std::string fallback) {
    std::string value = text(name);
    if (value.empty()) return fallback;
    std::string folder(PATH_MAX, '\0');
    if (value[0] == '/' || getcwd(folder.data(), folder.size()) == nullptr) return value;
    return std::string(folder.c_str()).append("/").append(value);
  }

  // One of `words`, of which the first is the default.
  std::string choice(const char* name, std::initializer_list<const char*> words) {
    std::string value = normalized(text(name));
    std::string all;
    for (const char* word : words) {
      if (value == word) return value;
      all += (all.empty() ? "one of " : ", ") + std::string(word);
    }
    if (!value.empty()) complain(name, all, *words.begin());
    return *words.begin();
  }

  std::chrono::nanoseconds time(const char* name, std::chrono::nanoseconds fallback) {
    const std::string value = normalized(text(name));
    if (const auto time = parse_time(value)) return *time;
    if (!value.empty()) complain(name, "a time such as 500ms or 30s", format_time(fallback));
    return fallback;
  }

  // Zero for "off", which is the default.
  std::chrono::nanoseconds time_or_off(const char* name) {
    const std::string value = normalized(text(name));
    if (const auto time = parse_time(value)) return *time;
    if (!value.empty() && value != "off") complain(name, "a time such as 500ms or 30s", "off");
    return {};
  }

  // Zero for "off", which is the default.
  uint64_t size_or_off(const char* name) {
    const std::string value = normalized(text(name));
    if (const auto size = parse_size(value); size && *size > 0) return *size;
    if (!value.empty() && value != "off") complain(name, "a size above 0, such as 4GiB", "off");
    return 0;
  }

  // One line, however many values are bad.
  void warn() const {
    if (!complaints_.empty()) log::warn("%s", complaints_.c_str());
  }

 private:
  void complain(const char* name, const std::string& expected, const std::string& fallback) {
    if (!complaints_.empty()) complaints_ += ' ';
    std::string value = text(name).substr(0, 40);
    std::replace(value.begin(), value.end(), '\n', ' ');
    complaints_ +=
        std::string(name) + "=" + value + " is not " + expected + "; using " + fallback + ".";
  }

  std::string complaints_;
};

log::Level read_level(Reader& read) {
  const std::string word = read.choice(
      "CUDACLEAN_LOG", {"warn", "off", "critical", "error", "warning", "info", "debug", "trace"});
  if (word == "off") return log::Level::kOff;
  if (word == "critical") return log::Level::kCritical;
  if (word == "error") return log::Level::kError;
  if (word == "info") return log::Level::kInfo;
  if (word == "debug") return log::Level::kDebug;
  return word == "trace" ? log::Level::kTrace : log::Level::kWarn;
}

}  // namespace

void load_settings() {
  if (loaded != nullptr) return;
  Reader read;
  const log::Level level = read_level(read);
  log::configure(level, Reader::path("CUDACLEAN_LOG_FILE", ""));

  Settings all;
  all.ledger_folder =
      Reader::path("CUDACLEAN_DIR", ledger::kDefaultFolderPrefix + std::to_string(geteuid()));
  all.device_folder = Reader::path("CUDACLEAN_DEVICE_DIR", all.device_folder);
  all.job = Reader::text("CUDACLEAN_JOB");
  all.drop_on_fork = read.choice("CUDACLEAN_FORK", {"drop", "keep"}) == "drop";
  all.release = read.choice("CUDACLEAN_RELEASE", {"on", "off"}) == "on";
  all.release_deadline = read.time("CUDACLEAN_RELEASE_DEADLINE", all.release_deadline);
  all.end_orphans = read.choice("CUDACLEAN_ORPHANS", {"end", "report"}) == "end";
  all.grace = read.time("CUDACLEAN_GRACE", all.grace);
  all.exit_deadline = read.time_or_off("CUDACLEAN_EXIT_DEADLINE");
  const std::string stacks = read.choice("CUDACLEAN_STACKS", {"all", "python", "native", "off"});
  all.native_stacks = stacks == "all" || stacks == "native";
  all.python_stacks = stacks == "all" || stacks == "python";
  all.limit_bytes = read.size_or_off("CUDACLEAN_LIMIT");
  all.explain_deadline = read.time("CUDACLEAN_EXPLAIN_DEADLINE", all.explain_deadline);
  all.shows_warnings = level <= log::Level::kWarn;
  read.warn();
  loaded = new Settings(std::move(all));
}

const Settings& settings() { return *loaded; }

}  // namespace cudaclean
