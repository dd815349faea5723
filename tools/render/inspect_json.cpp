#include <fmt/core.h>

#include <utility>

#include "diagnose/gpu_use.h"
#include "observe/frameworks.h"
#include "render/inspect.h"
#include "render/json.h"
#include "render/tensors.h"

namespace cudaclean {
namespace {

using ledger::Account;
using ledger::End;

Json json_of(const Process& process, const ledger::Context& context, bool with_stack) {
  Json entry{{"gpu", process.gpu_uuid(context.gpu)},
             {"primary", context.primary != 0},
             {"released", context.state != ledger::ContextState::kActive},
             {"state", name_of(context.state)},
             {"handle", fmt::format("{:#x}", context.handle)},
             {"references", context.references},
             {"thread", context.thread}};
  if (with_stack) entry["stack"] = json_of(process.stack(context.stack));
  return entry;
}

Json json_of(const Process& process, const ledger::Failure& failure, bool with_stack) {
  const bool is_context = failure.refusal == ledger::Refusal::kContext;
  Json entry{{"cause", name_of(failure.refusal)},
             {"bytes", is_context ? Json() : Json(failure.bytes)},
             {"kind", is_context ? Json() : Json(name_of(failure.kind))},
             {"gpu", or_null(process.gpu_uuid(failure.gpu))},
             {"live_bytes", failure.live_bytes},
             {"thread", failure.thread},
             {"time", unix_seconds(process, failure.time_ns)}};
  if (with_stack) entry["stack"] = json_of(process.stack(failure.stack));
  return entry;
}

Json failures_of(const Process& process, bool with_stacks) {
  const ledger::Failures& all = process.header.out_of_memory;
  Json entry{{"count", all.count},
             {"first", all.count > 0 ? json_of(process, all.first, with_stacks) : Json()},
             {"latest", Json::array()}};
  for (const ledger::Failure& failure : process.latest_failures()) {
    entry["latest"].push_back(json_of(process, failure, with_stacks));
  }
  return entry;
}

Json summary_of(const Inspection& inspection, const Process& process) {
  const ledger::Ending& ending = process.header.ending;
  const std::optional<int> status = process.exit_status();
  const std::chrono::duration<double> exiting =
      inspection.snapshot.since(process, ending.exiting_ns);
  Json entry{{"pid", process.pid},
             {"namespace_pid", process.header.owner.pid},
             {"foreign_namespace", process.foreign_pid}};
  entry.update(totals_of(process));
  entry.update(
      {{"host_bytes", process.total(Account::kHost).live_bytes},
       {"imported_bytes", process.total(Account::kImported).live_bytes},
       {"swept_bytes", process.swept_bytes()},
       {"exit_status", status ? Json(*status) : Json()},
       {"signal", ending.how == End::kSignal ? Json(ending.status) : Json()},
       {"exiting_seconds", process.state == State::kExiting ? Json(exiting.count()) : Json()},
       {"release", name_of(ending.release)},
       {"started", unix_seconds(process, process.header.created_ns)},
       {"last_seen", unix_seconds(process, ending.seen_ns)},
       {"ledger", process.path},
       {"out_of_memory", failures_of(process, inspection.selection.pid.has_value())},
       {"gpus", Json::array()},
       {"marks", Json::array()},
       {"contexts", Json::array()}});
  for (const ProcessGpu& gpu : process.gpus) {
    entry["gpus"].push_back({{"gpu", gpu.uuid},
                             {"ordinal", gpu.ordinal},
                             {"live_bytes", gpu.live_bytes},
                             {"peak_bytes", gpu.peak_bytes}});
  }
  for (const ledger::Mark& mark : process.marks) {
    entry["marks"].push_back({{"name", std::string(mark.name)},
                              {"time", unix_seconds(process, mark.time_ns)},
                              {"live_bytes", mark.live_bytes}});
  }
  for (const ledger::Context& context : process.contexts) {
    entry["contexts"].push_back(json_of(process, context, inspection.selection.pid.has_value()));
  }
  return entry;
}

// The members that all allocations of one stack share.
std::string members_for(const Stack& stack) {
  const Frame* own = user_frame(stack);
  const std::string text =
      to_text({{"cache", or_null(std::string(cache_owner(stack)))},
               {"own_frame", own != nullptr ? json_of(Stack{*own})[0] : Json()},
               {"stack", json_of(stack)}});
  return text.substr(1, text.size() - 2);
}

void write_allocations(const Process& process, std::FILE* out) {
  std::unordered_map<Ref, std::string> stacks;
  std::unordered_map<Ref, std::string> names;
  const char* separator = "";
  for (const ledger::Allocation& allocation : process.allocations) {
    const Ref ref = process.stack_of(allocation);
    std::string& stack = stacks[ref];
    if (stack.empty()) stack = members_for(process.stack(ref));
    std::string& name = names[allocation.thread_name];
    if (name.empty()) name = to_text(process.text(allocation.thread_name));
    const std::string& gpu = process.gpu_uuid(allocation.gpu);
    fmt::print(out,
               R"({}{{"address":"{:#x}","bytes":{},"kind":"{}","gpu":{},"context":"{:#x}",)"
               R"("thread":{},"thread_name":{},"time":{:.6f},"serial":{},{}}})",
               std::exchange(separator, ","), allocation.address, allocation.bytes,
               name_of(allocation.kind), gpu.empty() ? "null" : '"' + gpu + '"', allocation.context,
               allocation.thread, name, unix_seconds(process, allocation.time_ns),
               allocation.serial, stack);
  }
}

}  // namespace

void write_json(const Inspection& inspection, std::FILE* out) {
  Json top{{"schema", kJsonSchema},     {"hidden_processes", inspection.snapshot.hidden_tasks()},
           {"gpus", Json::array()},     {"holders", Json::array()},
           {"findings", Json::array()}, {"problems", json_of(inspection.snapshot.problems)}};
  for (const GpuUse& use : gpu_use(inspection.snapshot, inspection.diagnosis.holders)) {
    const NvmlGpu& gpu = *use.gpu;
    top["gpus"].push_back({{"gpu", gpu.uuid},
                           {"index", gpu.index},
                           {"name", gpu.name},
                           {"total_bytes", gpu.total_bytes},
                           {"used_bytes", gpu.used_bytes},
                           {"free_bytes", gpu.free_bytes},
                           {"ledger_bytes", use.ledger_bytes},
                           {"unexplained_bytes", use.unexplained_bytes},
                           {"abandoned_bytes", use.abandoned_bytes}});
  }
  for (const Holder& holder : inspection.diagnosis.holders) {
    top["holders"].push_back(json_of(inspection.snapshot, holder));
  }
  for (const Finding& finding : inspection.diagnosis.findings)
    top["findings"].push_back(json_of(finding));
  fmt::print(out, "{}\"processes\":[", opened(top));
  const char* separator = "";
  for (const Process* process : inspection.processes) {
    fmt::print(out, "{}{}\"tensors\":", std::exchange(separator, ","),
               opened(summary_of(inspection, *process)));
    write_tensors_json(*process, inspection.selection.pid.has_value(), out);
    if (inspection.selection.pid) {
      fmt::print(out, ",\"allocations\":[");
      write_allocations(*process, out);
      fmt::print(out, "]");
    }
    fmt::print(out, "}}");
  }
  fmt::print(out, "]}}\n");
}

}  // namespace cudaclean
