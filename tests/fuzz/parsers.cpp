// libFuzzer targets for every parser of untrusted text. FUZZ_PARSER names one.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "check/check.h"
#include "check/job_peak.h"
#include "check/peak_change.h"
#include "check/stored_peak.h"
#include "history/jobs.h"
#include "holders/diagnosis.h"
#include "memory/memory_findings.h"
#include "memory/timeline.h"
#include "observe/tensor_reader.h"
#include "observe/user_file.h"
#include "orphans/note.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

ReadAt reading(std::string_view bytes) {
  return [=](uint64_t offset, std::span<char> into) {
    return offset <= bytes.size() && bytes.copy(into.data(), into.size(), offset) == into.size();
  };
}

void fuzz_ledger(std::string_view bytes) {
  try {
    entry_of(read_head(reading(bytes)));
    const Ledger ledger = read_ledger(reading(bytes), false);
    require(ledger.allocations.size() * sizeof(ledger::Allocation) <= bytes.size());
    require(ledger.command().size() < sizeof ledger.header.command);
    require(ledger.latest_failures().size() <= ledger::kLatestFailures);
    memory_findings({}, ledger, true);
    const Peak peak = peak_of(Profile(ledger), [](const Ledger&, Ref) { return std::string(); });
    require(peak.lines.size() <= kMostPeakLines);
  } catch (const DamagedLedger&) {  // NOLINT(bugprone-empty-catch): the right answer to most input
  }
}

void fuzz_tensors(std::string_view bytes) {
  Ledger ledger;
  bytes.copy(reinterpret_cast<char*>(&ledger.header), sizeof ledger.header);
  ledger.gpus.resize(2);
  try {
    read_tensor_file(reading(bytes), false, ledger, true);
    require(levels_of(timeline_of(Profile(ledger)), 0, 100).size() <= 103);
    for (const Finding& finding : memory_findings({}, ledger)) require(finding.ledger == &ledger);
  } catch (const DamagedLedger&) {  // NOLINT(bugprone-empty-catch): the right answer to most input
  }
}

void fuzz_history(std::string_view text) {
  std::vector<Entry> entries;
  try {
    while (!text.empty()) entries.push_back(parse_entry(take_until(text, '\n')));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): as above
  }
  size_t count = 0;
  for (const PastJob& job : jobs_of(entries)) count += job.processes.size();
  require(count == entries.size());
  for (const Entry& entry : entries)
    require(entry_text(parse_entry(entry_text(entry))) == entry_text(entry));
}

void fuzz_proc(std::string_view text) {
  parse_stat(text);
  require(text.ends_with(parse_mapping(text).path));
  require(container_in(text).size() <= 12);
  const std::string job = slurm_job_in(text);
  require(is_sluid(job) || job.find_first_not_of("0123456789") == std::string::npos);
  const std::string shown = printable(text);
  require(printable(shown) == shown && shown.find_first_of("\033\n\r\a") == std::string::npos);
}

// Each line is an argument, and a variable.
void fuzz_launch(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) lines.emplace_back(take_until(text, '\n'));
  std::vector<const char*> words(lines.size() + 1);
  std::ranges::transform(lines, words.begin(), [](const auto& line) { return line.c_str(); });
  program_of(words.data());
  const RankVariables ranks(words.data());
  require(!ranks.has_other_than(ranks));
  if (const auto note = orphans::Note::in(words.data())) {
    const orphans::Note::Text written = note->text();
    const std::array<const char*, 2> environment{written.c_str(), nullptr};
    const auto again = orphans::Note::in(environment.data());
    require(again && std::string_view(again->text().c_str()) == written.c_str());
  }
}

// A mistake must be named by its file.
template <class Parse>
void parse_user_file(std::string_view bytes, Parse parse) {
  try {
    parse(as_plain_text(std::string(bytes)));
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with("file:"));
  }
}

void fuzz_suppressions(std::string_view bytes) {
  parse_user_file(bytes, [](const std::string& text) {
    for (const Suppression& suppression : parse_suppressions(text, "file")) {
      const bool is_literal = suppression.pattern.find_first_of("^$*") == std::string::npos;
      require(matches_pattern(suppression.pattern, text) || !is_literal);
    }
  });
}

void fuzz_baseline(std::string_view bytes) {
  parse_user_file(bytes, [](const std::string& text) { parse_baseline(text, "file"); });
  parse_user_file(bytes, [](const std::string& text) {
    const Peak peak = parse_peak(text, "file", {});
    require(compare_peaks(peak, peak).lines.empty());
    require(compare_peaks(without_folders(peak), peak).lines.size() <= 2 * kMostPeakLines);
    parse_peak(text, "file", 1);
  });
}

void fuzz_units(std::string_view text) {
  if (const auto size = parse_size(text)) {
    require(parse_size(std::to_string(*size)) == size && !format_size(*size).empty());
  }
  if (const auto time = parse_time(text)) {
    require(time->count() >= 0 && !format_time(*time).empty());
    const auto whole = std::chrono::floor<std::chrono::milliseconds>(*time);
    require(parse_time(std::to_string(whole.count()) + "ms") == whole);
  }
}

}  // namespace
}  // namespace cudaclean

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto parser =
      std::map<std::string, void (*)(std::string_view)>{
          {"tensors", cudaclean::fuzz_tensors},   {"ledger", cudaclean::fuzz_ledger},
          {"history", cudaclean::fuzz_history},   {"proc", cudaclean::fuzz_proc},
          {"launch", cudaclean::fuzz_launch},     {"suppressions", cudaclean::fuzz_suppressions},
          {"baseline", cudaclean::fuzz_baseline}, {"units", cudaclean::fuzz_units}}
          .at(std::getenv("FUZZ_PARSER"));
  parser({reinterpret_cast<const char*>(data), size});
  return 0;
}
