// Who else holds a GPU on which a process ran out of memory.
#include <fmt/core.h>

#include <set>

#include "render/holders.h"
#include "render/out_of_memory.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string name_of_other(const Row& row) {
  if (row.holder == nullptr)
    return fmt::format("pid {} (ended, or not visible from here)", row.pid);
  const Holder& holder = *row.holder;
  std::string notes = row.process->unlisted ? "hidden from us" : row.process->user;
  if (holder.inherited_from != nullptr) notes += fmt::format(", ended, held by pid {}", row.pid);
  if (holder.verdict != Verdict::kInUse) notes += fmt::format(", {}", name_of(holder.verdict));
  return fmt::format("pid {} ({}) {}", memory_owner(holder), printable(notes),
                     shortened(row.process->title, 48));
}

}  // namespace

OtherHolders::OtherHolders(const Snapshot& snapshot, const std::vector<Holder>& holders, int pid,
                           const std::string& uuid) {
  NvmlGpu gpu{{.index = -1}, uuid, {}, {}};
  for (const NvmlGpu& listed : snapshot.nvml.gpus) {
    if (listed.uuid == uuid && listed.error == 0) gpu = listed;
  }
  gpu_ = rows_on(snapshot, holders, gpu);
  // Workers that only inherited the files count once, as the process that they outlived.
  for (std::set named{0, pid}; const Row& row : gpu_.rows) {
    if (named.insert(row.holder != nullptr ? memory_owner(*row.holder) : row.pid).second)
      rows_.push_back({row.bytes.value_or(0), name_of_other(row)});
  }
}

std::string OtherHolders::largest() const {
  return rows_.empty() ? "" : format_size(rows_[0].bytes) + "  " + rows_[0].what;
}

std::string OtherHolders::render(size_t most_rows) const {
  const NvmlGpu& gpu = gpu_.gpu;
  std::string text = gpu.knows_memory()
                         ? fmt::format("  GPU {} has {} free of {}.", gpu.index,
                                       format_size(gpu.free_bytes), format_size(gpu.total_bytes))
                         : "  NVML gave no figures for this GPU.";
  text += rows_.empty() ? " No other holder can be seen.\n"
                        : " Other holders:\n" + render_largest(rows_, most_rows);

  if (gpu_.abandoned.empty())
    return rows_.empty()
               ? text
               : text + "  None is known to be abandoned, so cudaclean reap would free nothing.\n";
  const GpuUse use = gpu_.use.value_or(GpuUse());
  return text +
         fmt::format("  {} is abandoned. To free it: cudaclean reap --gpu {} --yes\n",
                     use.abandoned_bytes > 0 ? capitalized(abandoned_size(use)) : "Some of it",
                     gpu_.use ? std::to_string(gpu.index) : gpu.uuid);
}

}  // namespace cudaclean
