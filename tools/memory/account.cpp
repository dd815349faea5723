#include "memory/account.h"

namespace cudaclean {

std::vector<AccountRow> account_of(const Profile& profile, uint64_t charged) {
  using What = AccountRow::What;
  const Ledger& ledger = profile.ledger();
  uint64_t segments = 0;
  uint64_t own = 0;
  std::map<std::pair<std::string_view, bool>, uint64_t> libraries;
  for (const Sample& sample : profile.samples()) {
    if (!sample.is_in(ledger::Account::kDevice)) continue;
    (sample.holds_tensors ? segments
     : sample.asked_by_user
         ? own
         : libraries[{sample.library, profile.unseen_pools().contains(sample.pool)}]) +=
        sample.live.bytes;
  }
  const uint64_t tensors = ledger.tensors ? ledger.tensors->total.live_bytes : 0;
  if (ledger.tensors && ledger.tensors->pools.stream_ordered != 0)
    segments = std::max(segments, ledger.tensors->reserved_bytes());
  // A pool that reports its own blocks lies in memory that the user's code took.
  own = gain(gain(segments, tensors), own);

  std::vector<AccountRow> rows;
  uint64_t seen = 0;
  const auto add = [&](What what, uint64_t bytes, std::string_view library = {},
                       bool is_pool = false) {
    if (bytes > 0)
      rows.push_back({what, static_cast<int64_t>(bytes), std::string(library), is_pool});
    seen += bytes;
  };
  add(What::kTensors, tensors);
  add(What::kUnusedReserve, gain(tensors, segments));
  const auto first_library = static_cast<ptrdiff_t>(rows.size());
  for (const auto& [library, bytes] : libraries)
    add(What::kLibrary, bytes, library.first, library.second);
  std::ranges::stable_sort(rows.begin() + first_library, rows.end(), std::greater(),
                           &AccountRow::bytes);
  add(What::kOwnCalls, own);
  rows.push_back(
      {charged >= seen ? What::kContext : What::kNotCharged, static_cast<int64_t>(charged - seen)});
  return rows;
}

}  // namespace cudaclean
