#include "check/baseline.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/json_file.h"
#include "check/stored_peak.h"
#include "files.h"
#include "observe/own_code.h"

namespace cudaclean {
namespace {

// Release 0.1 named the lines that asked for a pool's segments, which need not be the tensors' own.
// So the growth in its files is allowed as one sum, under this key.
constexpr char kAnyGrowth[] = "growth in ";

void add_known(JsonFile& file, const JsonFile::Value& finding, Baseline& baseline) {
  file.move_to("key");
  if (!finding.contains("key") || !finding["key"].is_string())
    file.fail("key", "each finding needs a \"key\", which is a text");
  const auto key = finding["key"].get<std::string>();
  baseline.bytes_by_key[key] += file.number(finding, "bytes");
  if (!file.top().contains("judged_tensors") && key.starts_with(kAnyGrowth))
    baseline.bytes_by_key[kAnyGrowth] += file.number(finding, "bytes");
  file.move_on();
}

void add_known_list(JsonFile& file, const char* name, Baseline& baseline) {
  file.rewind();
  file.move_to(name);
  for (const JsonFile::Value& finding : file.list(file.top(), name)) {
    if (finding.contains("kind") && !finding.contains("key")) continue;
    // A report joins the lines that have one keeper.
    if (finding.contains("lines") && finding["lines"].is_array()) {
      for (const JsonFile::Value& line : finding["lines"]) add_known(file, line, baseline);
    } else {
      add_known(file, finding, baseline);
    }
  }
}

}  // namespace

std::string key_of(const Finding& finding) {
  if (finding.as<Leak>() == nullptr && finding.as<Growth>() == nullptr) return {};
  const Frame frame = blamed_frame(*finding.ledger, finding.stack);
  return as_stored(fmt::format("{} in {} of {}", finding.kind(),
                               frame.function.empty() ? "?" : frame.function,
                               file_name(frame.file.empty() ? frame.module : frame.file)));
}

std::string Baseline::entry_for(const Finding& finding) const {
  const auto* growth = finding.as<Growth>();
  if (growth != nullptr && growth->of_tensors && bytes_by_key.contains(kAnyGrowth))
    return kAnyGrowth;
  std::string key = key_of(finding);
  // Earlier releases stored each byte of a letter outside ASCII as '?'.
  if (!bytes_by_key.contains(key))
    std::ranges::replace_if(
        key, [](char byte) { return (byte & 0x80) != 0; }, '?');
  return key;
}

Baseline parse_baseline(std::string_view text, const std::string& name) {
  JsonFile file(text, name, "To write a new baseline, use --save-baseline");
  Baseline baseline{read_peak(file, file.top())};
  add_known_list(file, "findings", baseline);
  for (const char* list : {"warnings", "known"}) {
    if (file.top().contains(list)) add_known_list(file, list, baseline);
  }
  return baseline;
}

}  // namespace cudaclean
