#include "check/baseline.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "files.h"
#include "observe/own_code.h"

namespace cudaclean {
namespace {

// Not ordered_json, which takes quadratic time for many keys, and recurses into deep lists.
using nlohmann::json;

// Release 0.1 named the lines that asked for a pool's segments, which need not be the tensors' own.
// So the growth in its files is allowed as one sum, under this key.
constexpr char kAnyGrowth[] = "growth in ";

class Reader {
 public:
  Reader(std::string_view text, const std::string& file) : text_(text), file_(file) {}

  Baseline read() {
    const json top = parse();
    if (number(top, "schema") != 1) fail(find("schema"), "this cudaclean reads only \"schema\": 1");
    Baseline baseline;
    baseline.peak_bytes = number(top, "peak_bytes");
    if (!top.contains("findings")) fail(0, "\"findings\" must be a list");
    for (const char* list : {"findings", "warnings", "known"}) {
      if (top.contains(list)) add(top[list], list, !top.contains("judged_tensors"), baseline);
    }
    return baseline;
  }

 private:
  void add(const json& list, const char* name, bool by_segments, Baseline& baseline) {
    from_ = 0;
    from_ = find(name);
    if (!list.is_array()) fail(from_, fmt::format("\"{}\" must be a list", name));
    for (const json& finding : list) {
      if (finding.is_object() && finding.contains("kind") && !finding.contains("key")) continue;
      // A report joins the lines that have one keeper.
      if (finding.is_object() && finding.contains("lines") && finding["lines"].is_array()) {
        for (const json& line : finding["lines"]) add_one(line, by_segments, baseline);
      } else {
        add_one(finding, by_segments, baseline);
      }
    }
  }

  void add_one(const json& finding, bool by_segments, Baseline& baseline) {
    from_ = find("key");
    if (!finding.is_object() || !finding.contains("key") || !finding["key"].is_string())
      fail(from_, "each finding needs a \"key\", which is a text");
    const auto key = finding["key"].get<std::string>();
    baseline.bytes_by_key[key] += number(finding, "bytes");
    if (by_segments && key.starts_with(kAnyGrowth))
      baseline.bytes_by_key[kAnyGrowth] += number(finding, "bytes");
    ++from_;
  }

  json parse() const {
    // No value starts but after one of these.
    if (std::ranges::count(text_, ',') + std::ranges::count(text_, '[') +
            std::ranges::count(text_, '{') >
        kMostBaselineValues)
      fail(0, fmt::format("this has more than the limit of {} values", kMostBaselineValues));
    try {
      return json::parse(text_, nullptr, true, true);
    } catch (const json::parse_error& error) {
      fail(error.byte > 0 ? error.byte - 1 : 0, "this is not valid JSON");
    } catch (const json::exception&) {
      fail(0, "a number in this file is too large");
    }
  }

  // The parser keeps no positions, so a member is looked up in the text again.
  size_t find(const char* name) const {
    const size_t found = text_.find(fmt::format("\"{}\"", name), from_);
    return found != std::string_view::npos ? found : from_;
  }

  uint64_t number(const json& object, const char* name) const {
    if (!object.is_object() || !object.contains(name) || !object[name].is_number_unsigned()) {
      fail(find(name), fmt::format("\"{}\" must be a whole number", name));
    }
    return object[name].get<uint64_t>();
  }

  [[noreturn]] void fail(size_t offset, const std::string& what) const {
    throw std::runtime_error(
        fmt::format("{}:{}: {}. To write a new baseline, use --save-baseline", file_,
                    1 + std::ranges::count(text_.substr(0, offset), '\n'), what));
  }

  std::string_view text_;
  const std::string& file_;
  size_t from_ = 0;
};

}  // namespace

std::string key_of(const Finding& finding) {
  if (finding.as<Leak>() == nullptr && finding.as<Growth>() == nullptr) return {};
  const Frame frame = blamed_frame(*finding.ledger, finding.stack);
  const json key =
      fmt::format("{} in {} of {}", finding.kind(), frame.function.empty() ? "?" : frame.function,
                  file_name(frame.file.empty() ? frame.module : frame.file));
  // As it comes back from a file, where a stray byte becomes U+FFFD.
  return json::parse(key.dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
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

Baseline parse_baseline(std::string_view text, const std::string& file) {
  return Reader(text, file).read();
}

}  // namespace cudaclean
