// The tensor file's records of the search for keepers, and which sites call for one.
#include "tensors/tables.h"

namespace cudaclean::tensors {
namespace {

constexpr uint64_t kEarlierRuns = 2;  // one is enough for a variable that lasts into the next step
constexpr uint64_t kInARow = 8;

}  // namespace

bool Tables::has_risen_often(const ledger::TensorSite& site) {
  return site.floor.rises != 0 && writer_.at<ledger::Rises>(site.floor.rises).count > kEarlierRuns;
}

[[gnu::noinline]] void Tables::note_high(ledger::TensorSite& site) {
  using Site = ledger::TensorSite;
  site.high = most(site.high, site.live);
  if (!watches_highs_ || !row_of(site.framework).has_keepers) return;
  const bool is_one_call =
      (site.flags & (Site::kForCaller | Site::kInOptimizer | Site::kNested)) != 0;
  if ((site.floor.runs >= kEarlierRuns || (site.live.count >= kInARow && !is_one_call)) &&
      (site.live.count >= 2 * site.searched.count || site.live.bytes >= 2 * site.searched.bytes))
    wish_ = std::max(wish_.load(), has_risen_often(site) ? Wish::kForGrowth : Wish::kInCase);
}

ledger::Searches& Tables::searches() {
  if (searches_ == 0) searches_ = writer_.append(ledger::Searches{});
  return searches_ != 0 ? writer_.at<ledger::Searches>(searches_) : unstored_searches_;
}

std::vector<Wanted> Tables::begin_search(bool thorough) {
  const ledger::Writer::Change change(writer_, kRoom);
  ++searches().count;
  take_wish();
  std::vector<Wanted> wanted;
  for (const auto& [key, ref] : sites_) {
    if (ref == 0 || !row_of(site_at(ref).framework).has_keepers) continue;
    ledger::TensorSite& site = site_at(ref);
    site.searched = most(site.searched, site.live);
    const bool grows = has_risen_often(site) && site.live.count > 0 &&
                       2 * site.floor.latest.bytes > site.live.bytes;
    if (grows || (thorough && site.live.bytes > writer_.header().totals[0].live_bytes / 10))
      wanted.push_back({ref, site.live.bytes, grows});
  }
  return wanted;
}

Block Tables::block_at(uint64_t address) {
  const ledger::Writer::Change change(writer_, kRoom);
  const auto* slot = address != 0 ? live_.find(address) : nullptr;
  if (slot == nullptr || slot->value.site == 0) return {};
  const ledger::TensorSite& site = site_at(slot->value.site);
  const double when = static_cast<double>(slot->value.born - site.first_made) /
                      static_cast<double>(site.last_made - site.first_made);
  return {slot->value.site, slot->value.bytes, site.floor.runs > kEarlierRuns ? when : 0};
}

void Tables::note_keeper(ledger::Keeper keeper, const KeeperTexts& texts) {
  const ledger::Writer::Change change(writer_, kRoom);
  std::tuple key(keeper.site, keeper.in_ledger, keeper.how == ledger::Keeper::How::kGraph,
                 std::string(texts.scope).append(" ").append(texts.variable));
  if (keepers_.size() >= ledger::kMostKeepers && !keepers_.contains(key)) return;
  Ref& ref = keepers_[std::move(key)];
  if (ref == 0) ref = writer_.append(ledger::Keeper{});
  if (ref == 0) return;
  const uint64_t search = searches().count;
  const ledger::Keeper before = writer_.at<ledger::Keeper>(ref);
  // One variable may keep them by several paths, of which the largest comes first.
  const ledger::Amount latest =
      before.search == search ? before.latest + keeper.latest : keeper.latest;
  if (before.search == search || latest.bytes < before.most.bytes) {
    keeper = before;
  } else {
    keeper.head = before.head;
    keeper.path = writer_.intern(texts.path);
    keeper.variable = writer_.intern(texts.variable);
    keeper.scope = writer_.intern(texts.scope);
  }
  keeper.search = search;
  keeper.latest = latest;
  keeper.most = most(before.most, latest);
  writer_.at<ledger::Keeper>(ref) = keeper;
}

void Tables::end_search(ledger::Searches::Outcome outcome, uint64_t spent_ns, bool was_asked) {
  const ledger::Writer::Change change(writer_, kRoom);
  ledger::Searches& all = searches();
  all.outcome = outcome;
  all.latest = static_cast<uint32_t>(all.count);
  all.spent_ns += spent_ns;
  if (was_asked) ledger::publish(all.answered, all.answered + 1);
}

}  // namespace cudaclean::tensors
