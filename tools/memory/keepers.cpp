#include "memory/keepers.h"

namespace cudaclean {
namespace {

using How = KeptBy::How;

constexpr uint64_t kOnePartIn = 4;  // a loop's variable has the latest of any line's tensors
constexpr size_t kMostPaths = 8;

KeptBy kept_by(const Ledger& ledger, const ledger::Keeper& record, Amount amount) {
  return {{ledger.text(record.path)},
          ledger.text(record.variable),
          ledger.text(record.scope),
          record.how,
          amount,
          record.holders,
          record.length,
          record.bound,
          record.gathers != 0};
}

// Several stacks may have made the tensors of one item, or each those of its own.
void add(KeptBy& sum, const KeptBy& more) {
  sum.amount = sum.amount + more.amount;
  for (const std::string& path : more.paths) {
    if (sum.paths.size() < kMostPaths && std::ranges::count(sum.paths, path) == 0)
      sum.paths.push_back(path);
  }
  sum.gathers |= more.gathers;
  sum.length = std::max(sum.length, more.length);
  sum.holders = std::min(sum.holders + more.holders, std::max<uint64_t>(sum.length, 1));
}

// The chief variable is one that gathers, and of those the one with the most. It comes first, with
// its graph if that matters: ending the graph is then the fix.
std::vector<KeptBy> in_order(std::vector<KeptBy> all) {
  std::map<std::tuple<std::string, std::string, How>, KeptBy> joined;
  std::map<std::pair<std::string, std::string>, std::pair<bool, uint64_t>> totals;
  std::ranges::stable_sort(all, std::greater(), [](const KeptBy& one) { return one.amount.bytes; });
  for (const KeptBy& one : all) {
    auto& [gathers, bytes] = totals[{one.scope, one.variable}];
    gathers |= one.gathers;
    bytes += one.amount.bytes;
    const auto [entry, is_new] = joined.try_emplace({one.scope, one.variable, one.how}, one);
    if (!is_new) add(entry->second, one);
  }
  all.clear();
  for (auto& [key, one] : joined) all.push_back(std::move(one));
  std::ranges::stable_sort(all, std::greater(), [&](const KeptBy& one) {
    const auto total = totals[{one.scope, one.variable}];
    return std::tuple(total,
                      one.how == How::kGraph && one.amount.bytes >= total.second / kOnePartIn,
                      one.amount.bytes);
  });
  all.resize(std::min(all.size(), kMostPaths));
  return all;
}

void join(Finding& sum, const Finding& more) {
  if (sum.lines.empty()) sum.lines = {sum};
  sum.lines.push_back(more);
  sum.amount = sum.amount + more.amount;
  if (more.baseline_bytes)
    sum.baseline_bytes = sum.baseline_bytes.value_or(0) + *more.baseline_bytes;
  sum.kept_by.insert(sum.kept_by.end(), more.kept_by.begin(), more.kept_by.end());
  sum.kept_by = in_order(std::move(sum.kept_by));
  auto& growth = std::get<Growth>(sum.what);
  if (std::get<Growth>(more.what).role == TensorRole::kOptimizer)
    growth.role = TensorRole::kOptimizer;
  growth.bytes_per_step += std::get<Growth>(more.what).bytes_per_step;
  growth.bytes_per_second += std::get<Growth>(more.what).bytes_per_second;
}

bool have_one_keeper(const Finding& one, const Finding& other) {
  const auto* growth = one.as<Growth>();
  const auto* others = other.as<Growth>();
  return growth != nullptr && others != nullptr && !one.kept_by.empty() && !other.kept_by.empty() &&
         one.ledger == other.ledger && one.is_warning() == other.is_warning() &&
         growth->gpu == others->gpu && growth->is_pinned == others->is_pinned &&
         one.kept_by[0].is_same_variable(other.kept_by[0]);
}

}  // namespace

std::vector<KeptBy> keepers_of(const Profile& profile, const Line& line) {
  const Ledger& ledger = profile.ledger();
  std::vector<KeptBy> all;
  for (const Sample* sample : line.samples) {
    auto record = std::ranges::lower_bound(ledger.keepers, sample->id, {}, &ledger::Keeper::site);
    for (; record != ledger.keepers.end() && record->site == sample->id; ++record) {
      if ((record->in_ledger == 0) == sample->is_tensor())
        all.push_back(kept_by(ledger, *record, record->most));
    }
  }
  all = in_order(std::move(all));
  Amount chief{};
  for (const KeptBy& one : all)
    chief = chief + (one.is_same_variable(all[0]) ? one.amount : Amount{});
  if (all.empty() || (chief.bytes <= line.amount.bytes / kOnePartIn && !all[0].gathers)) return {};
  // The others are mostly names for the latest few, or what the chief one was called earlier.
  const KeptBy first = all[0];
  std::erase_if(all, [&](const KeptBy& one) {
    return !one.is_same_variable(first) &&
           (one.gathers != first.gathers || one.amount.bytes < chief.bytes / kOnePartIn);
  });
  return all;
}

void join_by_keeper(std::vector<Finding>& findings) {
  std::vector<Finding> joined;
  for (Finding& finding : findings) {
    const auto same = finding.kept_by.empty()
                          ? joined.end()
                          : std::ranges::find_if(joined, [&](const Finding& one) {
                              return have_one_keeper(one, finding);
                            });
    if (same == joined.end()) {
      joined.push_back(std::move(finding));
    } else {
      join(*same, finding);
    }
  }
  findings = std::move(joined);
}

std::vector<Holding> latest_holdings(const Profile& profile) {
  const Ledger& ledger = profile.ledger();
  std::map<std::pair<Ref, bool>, Ref> stacks;
  for (const Sample& sample : profile.samples())
    stacks[{sample.id, !sample.is_tensor()}] = sample.stack;
  std::vector<ledger::Keeper> records = ledger.keepers;
  std::erase_if(records,
                [&](const ledger::Keeper& one) { return one.search < ledger.searches.latest; });
  std::ranges::stable_sort(records, std::greater(),
                           [](const ledger::Keeper& one) { return one.latest.bytes; });
  std::map<std::tuple<Ref, Ref, bool, bool>, size_t> index;
  std::vector<Holding> holdings;
  for (const ledger::Keeper& record : records) {
    const bool is_pinned = record.in_ledger != 0;
    const KeptBy keeper = kept_by(ledger, record, record.latest);
    const auto [entry, is_new] = index.try_emplace(
        {record.scope, record.variable, record.how == How::kGraph, is_pinned}, holdings.size());
    if (is_new) holdings.push_back({keeper, stacks[{record.site, is_pinned}], is_pinned});
    if (!is_new) add(holdings[entry->second].keeper, keeper);
  }
  std::ranges::stable_sort(holdings, std::greater(),
                           [](const Holding& one) { return one.keeper.amount.bytes; });
  return holdings;
}

uint64_t bytes_when_full(const Finding& finding) {
  if (finding.kept_by.empty() || finding.kept_by[0].bound == 0) return 0;
  const KeptBy& chief = finding.kept_by[0];
  double bytes = 0;
  for (const KeptBy& one : finding.kept_by) {
    if (one.is_same_variable(chief)) {
      bytes += static_cast<double>(one.amount.bytes) * static_cast<double>(chief.bound) /
               static_cast<double>(std::max<uint64_t>(one.length, 1));
    }
  }
  return std::max(static_cast<uint64_t>(std::min(bytes, 1e18)), finding.amount.bytes);
}

}  // namespace cudaclean
