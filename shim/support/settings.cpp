#include "support/settings.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "files.h"
#include "history_place.h"
#include "ledger_format.h"
#include "support/log.h"
#include "support/under_check.h"
#include "units.h"

namespace cudaclean {
namespace {

const Settings* loaded = nullptr;  // never freed: read until the process ends

class Reader {
 public:
  // Empty when unset. A set-user-id program takes no settings from its caller.
  static std::string text(const char* name) {
    const char* value = secure_getenv(name);
    if (value == nullptr) value = under_check::first_value(name);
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

  // One of `words`, of which the first is the default. It is also what "on" means, unless that is
  // among them. A bad value gives `harmless`, if there is one.
  std::string choice(const char* name, std::string_view words, std::string_view harmless = {}) {
    std::string value = normalized(text(name));
    if (is_off(value)) value = "off";
    if (is_among(value, "1 true yes")) value = "on";
    const std::string_view first = words.substr(0, words.find(' '));
    if (is_among(value, words)) return value;
    if (value.empty() || value == "on") return std::string(first);
    std::string used(harmless.empty() ? first : harmless);
    complain(name, "one of: " + std::string(words), used);
    return used;
  }

  // Zero for "off". A bad value gives `usual`.
  template <class Value>
  Value amount(const char* name, std::optional<Value> (*parse)(std::string_view),
               const char* usual) {
    const auto read = [&](const std::string& text) { return is_off(text) ? Value{} : parse(text); };
    const std::string given = normalized(text(name));
    if (const auto value = read(given.empty() ? usual : given)) return *value;
    complain(name, std::is_integral_v<Value> ? expected_size(given) : "a time such as 1h30m",
             usual);
    return read(usual).value_or(Value{});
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

}  // namespace

void load_settings() {
  if (loaded != nullptr) return;
  Reader read;
  const std::string level =
      read.choice("CUDACLEAN_LOG", "warn off critical error warning info debug trace");
  log::configure(level, Reader::path("CUDACLEAN_LOG_FILE", ""));

  Settings all{};
  all.ledger_folder =
      Reader::path("CUDACLEAN_DIR", ledger::kDefaultFolderPrefix + std::to_string(geteuid()));
  all.history = !is_off(normalized(Reader::text("CUDACLEAN_HISTORY")));
  all.history_folder = history_folder_for(Reader::path("CUDACLEAN_HISTORY", ""));
  all.device_folder = Reader::path("CUDACLEAN_DEVICE_DIR", "/dev");
  all.job = Reader::text("CUDACLEAN_JOB");
  all.own_code = Reader::text("CUDACLEAN_OWN");
  all.drop_on_fork = read.choice("CUDACLEAN_FORK", "drop keep off") == "drop";
  const std::string release = read.choice("CUDACLEAN_RELEASE", "auto on off");
  all.release = release != "off";
  all.always_release = release == "on" || (all.release && !all.drop_on_fork);
  all.release_deadline = read.amount("CUDACLEAN_RELEASE_DEADLINE", parse_time, "2s");
  all.orphans = orphans_setting(read.choice("CUDACLEAN_ORPHANS", "end all report off", "report"));
  all.under_mps = !Reader::text("CUDA_MPS_PIPE_DIRECTORY").empty() ||
                  access("/tmp/nvidia-mps/control", F_OK) == 0;
  if (!trimmed(Reader::text("CUDACLEAN_GRACE")).empty())
    all.grace = read.amount("CUDACLEAN_GRACE", parse_time, "3650 days");
  all.exit_deadline = read.amount("CUDACLEAN_EXIT_DEADLINE", parse_time, "off");
  const std::string stacks = read.choice("CUDACLEAN_STACKS", "all python native off");
  all.native_stacks = is_among(stacks, "all native");
  all.python_stacks = is_among(stacks, "all python");
  all.tensors = read.choice("CUDACLEAN_TENSORS", "on off") == "on";
  all.keepers = read.choice("CUDACLEAN_KEEPERS", "auto off") == "auto";
  // PyTorch reads the last of these that is set.
  for (const char* name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) {
    if (const char* value = secure_getenv(name))
      all.allocator_settings = name + ("=" + std::string(value));
  }
  all.limit_bytes = read.amount("CUDACLEAN_LIMIT", parse_large_size, "off");
  all.explain_deadline = read.amount("CUDACLEAN_EXPLAIN_DEADLINE", parse_time, "2s");
  // Only for the warning: those who act on these must print nothing.
  read.choice("CUDACLEAN_CUPY", "off on");
  read.choice("CUDACLEAN_PRELOAD", "on off");
  all.shows_warnings = !is_among(level, "off critical error");
  read.warn();
  loaded = new Settings(std::move(all));
}

bool is_cupy_wanted() {
  Reader read;
  return read.choice("CUDACLEAN_CUPY", "off on") == "on" &&
         read.choice("CUDACLEAN_TENSORS", "on off") == "on";
}

const Settings& settings() { return *loaded; }

}  // namespace cudaclean
