#include "tracking/ask_tools.h"

#include <sys/auxv.h>

#include "files.h"
#include "ledger_format.h"
#include "support/loaded_objects.h"
#include "support/settings.h"

namespace cudaclean::tracking {
namespace {

std::string find_tools() {
  std::string folder = path_mapped_at(shim_range().start);
  if (folder.empty()) return {};
  folder.erase(folder.rfind('/'));
  const bool is_multiarch = folder.ends_with("-linux-gnu");
  return folder + (is_multiarch ? "/../../bin/cudaclean" : "/../bin/cudaclean");
}

// From the environment that the process began with: `environ` may be changing in another thread.
// Of two entries with one name, the first counts.
std::vector<std::string> environment_for_tools(std::chrono::nanoseconds limit) {
  std::vector<std::string> all{
      "CUDACLEAN_DEVICE_DIR=" + settings().device_folder,
      "CUDACLEAN_NVML_TIMEOUT=" + std::to_string(limit / 3 / std::chrono::milliseconds(1) + 1) +
          "ms"};
  if (settings().ledger_folder != ledger::kDefaultFolderPrefix + std::to_string(geteuid())) {
    all.push_back("CUDACLEAN_DIR=" + settings().ledger_folder);
  }
  std::vector<char> buffer(256U << 10);
  for (std::string_view rest = read_start("/proc/thread-self/environ", buffer); !rest.empty();) {
    const std::string_view entry = take_until(rest, '\0');
    const bool steers_loader = entry.starts_with("LD_") && !entry.starts_with("LD_LIBRARY_PATH=");
    if (!entry.empty() && !steers_loader) all.emplace_back(entry);
  }
  return all;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size() + 1);
  for (size_t index = 0; index < texts.size(); ++index) pointers[index] = texts[index].c_str();
  return pointers;
}

}  // namespace

// A set-user-id program lends its rights to nothing, and Valgrind aborts on such a child.
bool may_run_tools() {
  return settings().explain_deadline.count() > 0 && getauxval(AT_SECURE) == 0 &&
         !LoadedObject::named("vgpreload");
}

ToolCall::ToolCall(std::vector<std::string> words, std::chrono::nanoseconds usual_limit)
    : words_(std::move(words)), environment_(environment_for_tools(usual_limit)) {
  words_.insert(words_.begin(), find_tools());
  word_list_ = pointers_to(words_);
  environment_list_ = pointers_to(environment_);
}

bool ToolCall::is_installed() const { return access(words_[0].c_str(), X_OK) == 0; }

Answer ask_tools(std::vector<std::string> words, std::chrono::nanoseconds limit) {
  if (limit.count() <= 0 || !may_run_tools()) return {};
  const ToolCall call(std::move(words), limit);
  if (!call.is_installed()) return {};
  const UnseenChild child = call.run(limit);
  return {std::string(child.text()), child.is_complete()};
}

}  // namespace cudaclean::tracking
