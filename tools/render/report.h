// The page of `cudaclean report`, and the data behind it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "holders/diagnosis.h"

namespace cudaclean {

// The stacks of the processes and of the findings must be resolved.
struct Report {
  const Snapshot& snapshot;
  std::set<const Ledger*> ledgers;  // in the order of the snapshot
  std::vector<Finding> findings;
  std::vector<std::vector<const Ledger*>>
      jobs{};  // each of `ledgers` is in one; the first is shown
};

std::string report_json(const Report& report);
std::string report_html(const Report& report);

}  // namespace cudaclean
