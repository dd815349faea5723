#include "render/keepers.h"

#include <fmt/core.h>

#include "files.h"
#include "memory/keepers.h"
#include "render/answer.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {

std::string render_keepers(const Profile& profile) {
  constexpr size_t kMostShown = 10;
  const Ledger& ledger = profile.ledger();
  const std::vector<Holding> holdings = latest_holdings(profile);
  Table table({">MEMORY", ">TENSORS", "VARIABLE", "HOW", "MOSTLY MADE AT"});
  for (const auto& [keeper, stack, is_pinned] :
       std::span(holdings).first(std::min(holdings.size(), kMostShown))) {
    const Frame own = blamed_frame(ledger, stack);
    table.add({format_size(keeper.amount.bytes), std::to_string(keeper.amount.count),
               variable_in_words(keeper),
               name_of(keeper.how) + std::string(is_pinned ? ", pinned host memory" : ""),
               fmt::format("{}:{}", file_name(own.file), own.line)});
  }
  std::string text = table.empty() ? "  No variable leads to a tensor.\n" : table.render();
  if (holdings.size() > kMostShown)
    text += fmt::format("  and {} more; --json lists them all\n", holdings.size() - kMostShown);
  if (ledger.searches.outcome == ledger::Searches::Outcome::kCutShort)
    text += "  The search ran out of time, so some may be missing.\n";
  return text;
}

Json keepers_json(const Profile& profile) {
  Json all = Json::array();
  for (const auto& [keeper, stack, is_pinned] : latest_holdings(profile)) {
    all.push_back({{"variable", keeper.variable},
                   {"scope", or_null(keeper.scope)},
                   {"kept_as", name_of(keeper.how)},
                   {"bytes", keeper.amount.bytes},
                   {"count", keeper.amount.count},
                   {"pinned", is_pinned},
                   {"own_frame", blamed_frame(profile.ledger(), stack)}});
  }
  return all;
}

}  // namespace cudaclean
