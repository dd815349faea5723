#include "history/origin.h"

#include <cstdlib>
#include <string>

#include "files.h"

namespace cudaclean::history {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

template <size_t kSize>
void fill(char (&field)[kSize], const std::string& text) {
  text.copy(field, kSize - 1);
}

}  // namespace

// The innermost launcher counts: torchrun may itself be one task of a Slurm step.
ledger::Origin describe_origin() {
  ledger::Origin origin{};
  gethostname(origin.host, sizeof origin.host - 1);
  fill(origin.slurm_job, variable("SLURM_JOB_ID"));
  const auto has_several = [](const char* name) { return leading_number(variable(name)) > 1; };
  if (has_several("WORLD_SIZE") && !variable("MASTER_PORT").empty()) {
    const std::string master = variable("MASTER_ADDR");
    const bool is_local = is_among(master, "localhost 127.0.0.1 ::1 0.0.0.0");
    fill(origin.group, variable("MASTER_PORT") + "@" + (is_local ? origin.host : master));
  } else if (has_several("OMPI_COMM_WORLD_SIZE")) {
    fill(origin.group, variable("PMIX_NAMESPACE"));
  } else if (has_several("SLURM_STEP_NUM_TASKS")) {
    fill(origin.group, variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID"));
  }
  if (has_several("WORLD_SIZE")) fill(origin.rank, variable("RANK"));  // or it may be an adapter's
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "LOCAL_RANK"}) {
    if (origin.rank[0] == '\0') fill(origin.rank, variable(name));
  }
  if (origin.rank[0] == '\0' && has_several("SLURM_STEP_NUM_TASKS"))
    fill(origin.rank, variable("SLURM_PROCID"));
  return origin;
}

}  // namespace cudaclean::history
