#include "render/json.h"

#include <fmt/core.h>

#include "check/baseline.h"
#include "memory/keepers.h"
#include "observe/own_code.h"
#include "render/answer.h"
#include "render/finding.h"
#include "render/roles.h"

namespace cudaclean {

std::string to_text(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

double unix_seconds(const Ledger& ledger, uint64_t time_ns) {
  return static_cast<double>(ledger.unix_ns(time_ns)) / 1e9;
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json totals_of(const Ledger& ledger) {
  return {{"pid", ledger.pid},
          {"state", name_of(ledger.state)},
          {"user", ledger.user},
          {"command", ledger.command()},
          {"complete", ledger.complete()},
          {"live_bytes", ledger.total().live_bytes},
          {"peak_bytes", ledger.total().peak_bytes},
          {"live_allocations", ledger.total().live_count}};
}

void to_json(Json& entry, const Frame& frame) {
  entry = {{"function", frame.function},
           {"file", frame.file},
           {"line", frame.line},
           {"language", frame.python ? "python" : "native"}};
  if (frame.python) return;
  entry["module"] = frame.module;
  entry["address"] = fmt::format("{:#x}", frame.address);
  if (frame.inlined) entry["inlined"] = true;
  if (frame.changed) entry["changed"] = true;
}

namespace {

Json json_of(const Snapshot& snapshot, const Wait& wait) {
  const uint64_t left_ns = wait.until_ns - std::min(wait.until_ns, snapshot.now_ns);
  return {{"for", wait.for_write ? "write" : "exit"},
          {"until", static_cast<double>(snapshot.now_unix_ns + left_ns) / 1e9}};
}

void add_own_line(const Finding& finding, Json& entry) {
  if (const Frame* own = user_frame(finding.ledger->stack(finding.stack))) {
    entry.update({{"function", own->function},
                  {"file", own->file},
                  {"line", own->line},
                  {"source", or_null(own->source)}});
  }
}

void add_keepers(const Finding& finding, Json& entry) {
  Json& paths = entry["kept_by"] = Json::array();
  for (const KeptBy& keeper : finding.kept_by) {
    for (const std::string& path : keeper.paths) {
      if (std::ranges::count(paths, Json(path)) == 0) paths.push_back(path);
    }
  }
  Json& chief = entry["keeper"];
  if (finding.kept_by.empty()) return;
  const uint64_t full = bytes_when_full(finding);
  chief = {{"variable", finding.kept_by[0].variable},
           {"scope", or_null(finding.kept_by[0].scope)},
           {"kept_as", name_of(finding.kept_by[0].how)},
           {"bytes_when_full", full != 0 ? Json(full) : Json()}};
}

}  // namespace

Json json_of(const Snapshot& snapshot, const Holder& holder) {
  const Process& process = *holder.process;
  std::set<std::string> devices = process.open_devices;
  devices.insert(process.mapped_devices.begin(), process.mapped_devices.end());
  return {{"pid", holder.pid()},
          {"namespace_pid", process.namespace_pid},
          {"command", process.command},
          {"title", process.title},
          {"user", process.user},
          {"age_seconds",
           process.unlisted ? Json() : Json(snapshot.age_of(process) / std::chrono::seconds(1))},
          {"container", or_null(process.container)},
          {"slurm_job", or_null(process.slurm_job)},
          {"devices", devices},
          {"nvml_bytes", or_null(process.nvml_bytes)},
          {"has_ledger", holder.ledger != nullptr},
          {"verdict", name_of(holder.verdict)},
          {"evidence", holder.evidence},
          {"tree", holder.tree},
          {"wait", holder.wait ? json_of(snapshot, *holder.wait) : Json()}};
}

Json json_of(const Snapshot& snapshot, const Finding& finding) {
  Json entry{
      {"kind", finding.kind()}, {"pid", finding.pid}, {"message", message_of(snapshot, finding)}};
  if (const auto* growth = finding.as<Growth>()) {
    entry.update({{"bytes", finding.amount.bytes},
                  {"count", finding.amount.count},
                  {"bytes_per_step", growth->bytes_per_step},
                  {"bytes_per_second", growth->bytes_per_second},
                  {"seconds_to_full", or_null(growth->seconds_to_full)}});
    entry["pinned"] = growth->is_pinned;
    if (finding.is_warning()) entry["doubt"] = name_of(growth->doubt);
  }
  if (const auto* why = finding.as<RanOut>()) {
    entry["cause"] = name_of(why->cause);
    for (const TensorRole role : kAllRoles) entry["roles"][name_of(role)] = why->roles[role];
    entry["step"] = json_of(why->step);
  }
  if (const std::optional<Answer> answer = answer_for(finding)) {
    entry["fix"] = answer->fix;
    add_keepers(finding, entry);
  }
  for (const Finding& line : finding.lines) {
    add_own_line(line, entry["lines"].emplace_back(Json{{"key", key_of(line)},
                                                        {"bytes", line.amount.bytes},
                                                        {"count", line.amount.count}}));
  }
  if (finding.stack == 0) return entry;
  add_own_line(finding, entry);
  entry["stack"] = finding.ledger->stack(finding.stack);
  return entry;
}

void to_json(Json& entry, const Problem& problem) {
  entry = {{"file", or_null(problem.file)}, {"message", problem.message}};
}

}  // namespace cudaclean
