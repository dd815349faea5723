#include "render/account.h"

#include <fmt/core.h>

#include "memory/account.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::optional<uint64_t> charged_bytes(const Snapshot& snapshot, const Ledger& ledger) {
  const Process* process =
      ledger.lives() && !ledger.foreign_pid ? snapshot.process(ledger.pid) : nullptr;
  return process != nullptr ? process->nvml_bytes : std::nullopt;
}

std::string what_of(const AccountRow& row) {
  switch (row.what) {
    case AccountRow::What::kTensors: return "live tensors";
    case AccountRow::What::kUnusedReserve: return "the pool's unused reserve";
    case AccountRow::What::kLibrary:
      return row.library + (row.is_unseen_pool ? "'s pool, whose tensors cannot be seen" : "");
    case AccountRow::What::kOwnCalls: return "your own calls of the driver";
    case AccountRow::What::kContext: return "the context, and all that cudaclean cannot see";
    case AccountRow::What::kNotCharged: break;
  }
  return "the context, less what is not on the GPU: managed memory, or a change since NVML was "
         "read";
}

}  // namespace

std::string render_account(const Snapshot& snapshot, const Profile& profile) {
  const std::optional<uint64_t> charged = charged_bytes(snapshot, profile.ledger());
  if (!charged) return {};
  std::string text;
  for (const AccountRow& row : account_of(profile, *charged)) {
    const auto bytes = static_cast<uint64_t>(row.bytes);
    text += fmt::format("  {:>10}  {}\n",
                        row.bytes < 0 ? "-" + format_size(0 - bytes) : format_size(bytes),
                        printable(what_of(row)));
  }
  return text + fmt::format("  {:>10}  in all, as nvidia-smi shows it\n", format_size(*charged));
}

Json account_json(const Snapshot& snapshot, const Profile& profile) {
  const std::optional<uint64_t> charged = charged_bytes(snapshot, profile.ledger());
  if (!charged) return {};
  Json rows = Json::array();
  for (const AccountRow& row : account_of(profile, *charged))
    rows.push_back({{"what", what_of(row)}, {"bytes", row.bytes}});
  return rows;
}

}  // namespace cudaclean
