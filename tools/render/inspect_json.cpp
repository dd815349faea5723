#include <fmt/core.h>

#include <cmath>

#include "render/account.h"
#include "render/inspect.h"
#include "render/json_stream.h"
#include "render/keepers.h"
#include "render/tensors.h"

namespace cudaclean {
namespace {

using ledger::Account;
using ledger::End;

Json json_of(const Ledger& ledger, const ledger::Context& context, bool with_stack) {
  Json entry{{"gpu", ledger.gpu_uuid(context.gpu)},
             {"primary", context.primary != 0},
             {"released", context.state != ledger::ContextState::kActive},
             {"state", name_of(context.state)},
             {"handle", fmt::format("{:#x}", context.handle)},
             {"references", context.references},
             {"thread", context.thread}};
  if (with_stack) entry["stack"] = ledger.stack(context.stack);
  return entry;
}

Json json_of(const Ledger& ledger, const ledger::Failure& failure, bool with_stack) {
  const bool is_context = failure.refusal == ledger::Refusal::kContext;
  Json entry{{"cause", name_of(failure.refusal)},
             {"bytes", is_context ? Json() : Json(failure.bytes)},
             {"kind", is_context ? Json() : Json(name_of(failure.kind))},
             {"gpu", or_null(ledger.gpu_uuid(failure.gpu))},
             {"live_bytes", failure.live_bytes},
             {"thread", failure.thread},
             {"time", unix_seconds(ledger, failure.time_ns)}};
  if (with_stack) entry["stack"] = ledger.stack(failure.stack);
  return entry;
}

Json failures_of(const Ledger& ledger, bool with_stacks) {
  const ledger::Failures& all = ledger.header.out_of_memory;
  Json entry{{"count", all.count},
             {"first", all.count > 0 ? json_of(ledger, all.first, with_stacks) : Json()},
             {"latest", Json::array()}};
  for (const ledger::Failure& failure : ledger.latest_failures()) {
    entry["latest"].push_back(json_of(ledger, failure, with_stacks));
  }
  return entry;
}

Json summary_of(const Inspection& inspection, const Ledger& ledger) {
  const ledger::Ending& ending = ledger.header.ending;
  const std::optional<int> status = ledger.exit_status();
  const std::chrono::duration<double> exiting =
      inspection.snapshot.since(ledger, ending.exiting_ns);
  Json entry{{"pid", ledger.pid},
             {"namespace_pid", ledger.header.owner.pid},
             {"foreign_namespace", ledger.foreign_pid}};
  entry.update(totals_of(ledger));
  entry.update(
      {{"host_bytes", ledger.total(Account::kHost).live_bytes},
       {"imported_bytes", ledger.total(Account::kImported).live_bytes},
       {"swept_bytes", ledger.swept_bytes()},
       {"exit_status", or_null(status)},
       {"signal", ending.how == End::kSignal ? Json(ending.status) : Json()},
       {"exiting_seconds", ledger.state == State::kExiting ? Json(exiting.count()) : Json()},
       {"release", name_of(ending.release)},
       {"started", unix_seconds(ledger, ledger.header.created_ns)},
       {"last_seen", unix_seconds(ledger, ending.seen_ns)},
       {"ledger", ledger.path},
       {"out_of_memory", failures_of(ledger, inspection.selection.pid.has_value())},
       {"gpus", Json::array()},
       {"marks", Json::array()},
       {"contexts", Json::array()}});
  for (const LedgerGpu& gpu : ledger.gpus) {
    entry["gpus"].push_back({{"gpu", gpu.uuid},
                             {"ordinal", gpu.ordinal},
                             {"live_bytes", gpu.live_bytes},
                             {"peak_bytes", gpu.peak_bytes}});
  }
  for (const ledger::Mark& mark : ledger.marks) {
    entry["marks"].push_back({{"name", std::string(mark.name)},
                              {"time", unix_seconds(ledger, mark.time_ns)},
                              {"live_bytes", mark.live_bytes}});
  }
  for (const ledger::Context& context : ledger.contexts) {
    entry["contexts"].push_back(json_of(ledger, context, inspection.selection.pid.has_value()));
  }
  return entry;
}

Json seconds_or_null(const std::optional<std::chrono::nanoseconds>& time) {
  return time ? Json(*time / std::chrono::seconds(1)) : Json();
}

Json processes_of(const GpuRows& gpu) {
  Json all = Json::array();
  for (const Row& row : gpu.rows) {
    if (row.pid == 0 || row.has_ended()) continue;
    const std::optional<Verdict> verdict = row.verdict();
    all.push_back({{"pid", row.pid},
                   {"user", or_null(row.user())},
                   {"bytes", or_null(row.bytes)},
                   {"state", row.state()},
                   {"idle_seconds", seconds_or_null(row.idle_for)},
                   {"releasing_seconds", seconds_or_null(row.releasing_for)},
                   {"verdict", verdict ? Json(name_of(*verdict)) : Json()},
                   {"title", or_null(row.title())},
                   {"command", or_null(row.command())}});
  }
  return all;
}

// The members that all allocations of one stack share.
Json members_for(const Ledger& ledger, const Sample& sample) {
  return {{"cache", sample.pool != nullptr ? Json(sample.pool->name) : Json()},
          {"own_frame", sample.own != nullptr ? Json(*sample.own) : Json()},
          {"stack", ledger.stack(sample.stack)}};
}

double to_six_places(double number) {
  const double whole = std::floor(number);
  return whole + std::round((number - whole) * 1e6) / 1e6;
}

void write_allocations(const Profile& profile, JsonStream& out) {
  const Ledger& ledger = profile.ledger();
  std::unordered_map<Ref, JsonStream::Value> stacks;
  Json entry;  // one for all, so that its keys are made once
  out.open(Json::array());
  for (const ledger::Allocation& allocation : ledger.allocations) {
    const Ref ref = allocation.site;
    if (!stacks.contains(ref))
      stacks.emplace(ref, members_for(ledger, profile.sample_of(allocation)));
    entry["address"] = fmt::format("{:#x}", allocation.address);
    entry["bytes"] = allocation.bytes;
    entry["kind"] = name_of(allocation.kind);
    entry["gpu"] = or_null(ledger.gpu_uuid(allocation.gpu));
    entry["context"] = fmt::format("{:#x}", allocation.context);
    entry["thread"] = allocation.thread;
    entry["thread_name"] = ledger.text(allocation.thread_name);
    entry["time"] = to_six_places(unix_seconds(ledger, allocation.time_ns));
    entry["serial"] = allocation.serial;
    out.open(entry);
    out.add_members(stacks.at(ref));
    out.close();
  }
  out.close();
}

}  // namespace

void write_json(const Inspection& inspection, std::FILE* file) {
  Json top{{"schema", kJsonSchema},
           {"hidden_processes", inspection.snapshot.hidden_processes()},
           {"gpus", Json::array()},
           {"users", Json::array()},
           {"holders", Json::array()},
           {"findings", Json::array()},
           {"problems", inspection.snapshot.problems}};
  const View& view = inspection.view;
  for (const GpuRows& shown : view.overview.gpus) {
    if (!shown.use) continue;
    const GpuUse& use = *shown.use;
    const NvmlGpu& gpu = shown.gpu;
    const auto measured = [&](uint64_t bytes) { return gpu.knows_memory() ? Json(bytes) : Json(); };
    top["gpus"].push_back(
        {{"gpu", gpu.uuid},
         {"index", gpu.index},
         {"name", gpu.name},
         {"total_bytes", measured(gpu.total_bytes)},
         {"used_bytes", measured(gpu.used_bytes)},
         {"free_bytes", measured(gpu.free_bytes)},
         {"ledger_bytes", use.ledger_bytes},
         {"unexplained_bytes", or_null(use.unexplained_bytes)},
         {"abandoned_bytes", use.abandoned_is_known ? Json(use.abandoned_bytes) : Json()},
         {"releasing_bytes", use.releasing_bytes},
         {"unknown_bytes", use.unknown_bytes},
         {"busy_percent", or_null(gpu.busy_percent)},
         {"processes", processes_of(shown)}});
  }
  for (const UserTotal& total : totals_by_user(view.overview))
    top["users"].push_back({{"user", total.user}, {"bytes", total.bytes}, {"gpus", total.gpus}});
  for (const Holder* holder : view.holders)
    top["holders"].push_back(json_of(inspection.snapshot, *holder));
  for (const Finding& finding : inspection.diagnosis.findings)
    top["findings"].push_back(json_of(inspection.snapshot, finding));
  JsonStream out(file);
  out.open(top);
  out.key("processes").open(Json::array());
  for (const Ledger* ledger : view.ledgers) {
    const bool in_detail = inspection.selection.pid.has_value();
    std::optional<Profile> profile;
    if (in_detail || ledger->tensors) profile.emplace(*ledger);
    Json summary = summary_of(inspection, *ledger);
    if (in_detail && profile) {
      summary["account"] = account_json(inspection.snapshot, *profile);
      if (inspection.has_searched && ledger->lives()) summary["keepers"] = keepers_json(*profile);
    }
    out.open(summary);
    write_tensors_json(profile, in_detail, out.key("tensors"));
    if (in_detail && profile) write_allocations(*profile, out.key("allocations"));
    out.close();
  }
  out.close();
  out.close();
}

}  // namespace cudaclean
