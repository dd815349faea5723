// One process's tensors, allocations and failures, for the inspector's --pid.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

#include "render/account.h"
#include "render/inspect.h"
#include "render/keepers.h"
#include "render/out_of_memory.h"
#include "render/tensors.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

using ledger::Account;

std::string on_gpu(uint8_t gpu) {
  return gpu == ledger::kNoGpu ? "" : fmt::format(" on cuda:{}", gpu);
}

std::string stack_text(const Inspection& inspection, const Ledger& ledger, Ref stack) {
  return render_stack(inspection.symbols.shown(ledger, stack), 6, inspection.frames);
}

std::string render_sites(const Inspection& inspection, const Profile& profile) {
  constexpr size_t kMostSites = 20;
  Amount pools{};
  std::vector<const Sample*> live;
  std::string swept;
  const auto entry = [&](const Sample& sample, Amount amount, const char* note) {
    return fmt::format("  {} in {} ({}){}{}\n", styled(Style::kBold, format_size(amount.bytes)),
                       counted(amount.count, "allocation"),
                       sample.kind == ledger::Kind::kPinned
                           ? "pinned host memory"
                           : name_of(sample.kind.value_or(ledger::Kind::kDevice)),
                       on_gpu(sample.gpu), note) +
           stack_text(inspection, profile.ledger(), sample.stack);
  };
  for (const Sample& sample : profile.samples()) {
    // The line that asked for a pool's segment is seldom the one that fills it.
    if (sample.holds_tensors && inspection.frames == Frames::kFolded) {
      pools = pools + sample.live;
    } else if (!sample.is_tensor()) {
      if (sample.live.count > 0) live.push_back(&sample);
      if (sample.swept.count > 0 && !sample.is_in(Account::kImported))
        swept += entry(sample, sample.swept, ", freed only by the end of the context");
    }
  }
  std::ranges::stable_sort(live, std::greater(), [](const Sample* one) { return one->live.bytes; });
  std::string text;
  if (pools.count > 0) {
    text = fmt::format("  {} in {} holds the tensors above; --native shows their stacks\n",
                       styled(Style::kBold, format_size(pools.bytes)),
                       counted(pools.count, "allocation"));
  }
  for (const Sample* sample : std::span(live).first(std::min(live.size(), kMostSites)))
    text += entry(*sample, sample->live, "");
  if (live.size() > kMostSites)
    text += fmt::format("  and {}; --json lists them all\n",
                        counted(live.size() - kMostSites, "smaller site"));
  return text + swept;
}

std::string render_threads(const Ledger& ledger) {
  constexpr const char* kAccounts[] = {"device", "host", "imported"};
  std::map<std::tuple<int, Ref, Account>, Amount> threads;
  for (const ledger::Allocation& one : ledger.allocations) {
    Amount& amount = threads[{one.thread, one.thread_name, account_of(one.kind)}];
    amount = amount + Amount{one.bytes, 1};
  }
  std::vector<std::pair<std::tuple<int, Ref, Account>, Amount>> rows(threads.begin(),
                                                                     threads.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.bytes; });
  Table table({">THREAD", "NAME", ">UNFREED", ">ALLOCATIONS", "MEMORY"});
  for (const auto& [key, amount] : rows) {
    const auto& [thread, name, account] = key;
    table.add({std::to_string(thread), ledger.text(name), format_size(amount.bytes),
               std::to_string(amount.count), kAccounts[static_cast<size_t>(account)]});
  }
  return table.render();
}

std::string render_failures(const Inspection& inspection, const Ledger& ledger) {
  const Snapshot& snapshot = inspection.snapshot;
  const uint64_t count = ledger.header.out_of_memory.count;
  const std::vector<ledger::Failure> latest = ledger.latest_failures();
  std::string text =
      "  " + counted(count, "call") + " of the driver failed" +
      (count > latest.size() ? fmt::format("; the latest {}:\n", latest.size()) : ":\n");
  for (size_t index = 0; index < latest.size(); ++index) {
    const ledger::Failure& failure = latest[index];
    const std::string asked =
        failure.refusal == ledger::Refusal::kContext
            ? "a context"
            : fmt::format("{} ({})", format_size(failure.bytes), name_of(failure.kind));
    text += fmt::format("  {}{}, {} ago, with {} unfreed{}\n", asked, on_gpu(failure.gpu),
                        format_time(snapshot.since(ledger, failure.time_ns)),
                        format_size(failure.live_bytes),
                        failure.refusal == ledger::Refusal::kLimit ? ": past CUDACLEAN_LIMIT" : "");
    // A run of retries shares one stack.
    if (index + 1 == latest.size() || latest[index + 1].stack != failure.stack) {
      text += stack_text(inspection, ledger, failure.stack);
    }
  }
  return text;
}

std::string render_out_of_memory(const Inspection& inspection, const Ledger& ledger) {
  std::string text;
  if (const auto& oom = ledger.oom) {
    constexpr size_t kLines = 10;
    const Explanation explanation(ledger, *oom, inspection.symbols);
    text = fmt::format("  {} ago{}, {}{}{}",
                       format_time(inspection.snapshot.since(ledger, oom->time_ns)),
                       on_gpu(oom->gpu), explanation.cause_and_fix(), explanation.details(kLines),
                       render_holders_then(ledger));
  }
  // A pool's own failures say more than the driver's.
  const bool by_pool = ledger.oom && ledger.oom->by_pool != 0;
  if (ledger.header.out_of_memory.count > 0 && (!by_pool || inspection.frames == Frames::kAll))
    text += render_failures(inspection, ledger);
  return text;
}

std::string section(const char* title, const std::string& text) {
  return text.empty() ? "" : "\n" + styled(Style::kBold, title) + "\n" + text;
}

}  // namespace

std::string render_details(const Inspection& inspection, const Ledger& ledger) {
  const Snapshot& snapshot = inspection.snapshot;
  std::string text = styled(Style::kBold, describe(snapshot, ledger)) + "\n";
  text +=
      fmt::format("  device memory {} (peak {}), pinned host memory {}, imported {}\n",
                  format_size(ledger.total().live_bytes), format_size(ledger.total().peak_bytes),
                  format_size(ledger.total(Account::kHost).live_bytes),
                  format_size(ledger.total(Account::kImported).live_bytes));
  for (const ledger::Context& context : ledger.contexts) {
    text += fmt::format("  {}context{} ({}): {}\n", context.primary != 0 ? "primary " : "",
                        on_gpu(context.gpu), ledger.gpu_uuid(context.gpu), name_of(context.state));
  }
  if (ledger.header.ending.release != ledger::Release::kNotTried) {
    text += fmt::format("  release by cudaclean: {}\n", name_of(ledger.header.ending.release));
  }
  constexpr size_t kMarksShown = 5;
  for (const ledger::Mark& mark :
       std::span(ledger.marks).last(std::min(kMarksShown, ledger.marks.size()))) {
    text += fmt::format("  mark \"{}\", {} ago: {}\n", printable(mark.name),
                        format_time(snapshot.since(ledger, mark.time_ns)),
                        format_size(mark.live_bytes));
  }
  const Profile profile(ledger);
  text += section("Account", render_account(snapshot, profile));
  if (inspection.has_searched && ledger.lives())
    text += section("Kept by", render_keepers(profile));
  text += section("Tensors", render_tensors(profile, inspection.symbols, inspection.frames));
  text += section("By stack", render_sites(inspection, profile));
  for (const PoolRow* pool : profile.unseen_pools()) {
    text +=
        styled(Style::kDim,
               fmt::format("  These are the segments of {}'s pool, whose tensors cannot be seen.",
                           pool->name)) +
        "\n";
  }
  if (!ledger.allocations.empty()) text += section("By thread", render_threads(ledger));
  text += section("Out of memory", render_out_of_memory(inspection, ledger));
  return text;
}

}  // namespace cudaclean
