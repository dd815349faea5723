#include "check/peak.h"

#include "check/job_peak.h"
#include "check/json_file.h"
#include "files.h"
#include "memory/roles.h"

namespace cudaclean {
namespace {

// Many programs allocate in one helper, whose line alone would say nothing.
std::string caller_of(const Ledger& ledger, Ref ref) {
  const Stack stack = ledger.stacks.contains(ref) ? ledger.stack(ref) : ledger.python_stack(ref);
  const Frame* own = user_frame(stack);
  if (own == nullptr) return {};
  const auto caller =
      std::find_if(stack.begin() + (own - stack.data()), stack.end(), [&](const Frame& frame) {
        return rank_of(frame) == rank_of(*own) && frame.function != own->function;
      });
  return caller != stack.end() ? caller->function : "";
}

void add_share(PeakLine& line, const Taker& taker, const Share& share) {
  Share& sum = line.parts[taker];
  if (sum.ledger == nullptr) sum = {sum.bytes, share.ledger, share.stack};
  sum.bytes += share.bytes;
}

void add_sample(PeakLine& line, const Ledger& ledger, const Sample& sample) {
  const auto add = [&](std::optional<TensorRole> role, std::string_view library, uint64_t bytes) {
    Taker taker{role, sample.is_backward()};
    if (!taker.is_backward) {
      taker.module = as_stored(std::string(sample.module));
      if (taker.module.empty()) taker.library = as_stored(std::string(library));
      if (taker == Taker{} || taker == Taker{TensorRole::kOther})
        taker.caller = as_stored(caller_of(ledger, sample.stack));
    }
    add_share(line, taker, {bytes, &ledger, sample.stack});
  };
  if (!sample.is_tensor()) return add({}, sample.library, sample.at_peak.bytes);
  for (const Part& part : parts_of(sample, Moment::kPeak))
    add(part.role, part.inner != nullptr ? std::string_view(part.inner->owner) : "", part.bytes);
}

// Removes the last name from a path, and returns it.
std::string_view take_last_name(std::string_view& path) {
  const std::string_view name = file_name(path);
  path.remove_suffix(std::min(path.size(), name.size() + 1));
  return name;
}

}  // namespace

Peak peak_of(const Profile& profile, const SourceText& source_text) {
  const Ledger& ledger = profile.ledger();
  Peak peak{.bytes = peak_on_one_gpu({&ledger, 1}).bytes,
            .has_lines = true,
            .is_whole = ledger.is_whole(),
            .sees_tensors = profile.unseen_pools().empty(),
            .processes = 1,
            .roles = roles_at(profile, Moment::kPeak)};
  uint64_t in_pools = 0;
  for (const Sample& sample : profile.samples()) {
    if (sample.is_in(ledger::Account::kDevice))
      (sample.holds_tensors ? in_pools : peak.driver_bytes) += sample.at_peak.bytes;
  }
  peak.unused_bytes = gain(peak.roles.total(), in_pools);

  for (const Line& line : lines_at_peak(profile)) {
    PeakLine& entry = peak.lines.emplace_back();
    if (const Frame* own = line.largest().own) {
      entry.file = as_stored(own->file.empty() ? own->module : own->file);
      entry.line = own->line;
      entry.function = as_stored(own->function);
    }
    for (const Sample* sample : line.samples) add_sample(entry, ledger, *sample);
  }
  put_in_order(peak.lines);
  for (PeakLine& line : peak.lines) {
    if (line.line != 0 && !line.parts.empty())
      line.source = as_stored(source_text(ledger, line.parts.begin()->second.stack));
  }
  return peak;
}

std::vector<Line> lines_at_peak(const Profile& profile) {
  return profile.lines([](const Sample& sample) {
    const bool counts =
        sample.is_tensor() || (sample.is_in(ledger::Account::kDevice) && !sample.holds_tensors);
    return counts ? sample.at_peak : Amount{};
  });
}

Peak joined_peak(std::span<const Peak* const> peaks, uint64_t bytes) {
  Peak all{.bytes = bytes, .has_lines = true, .processes = peaks.size()};
  for (const Peak* peak : peaks) {
    all.is_whole &= peak->is_whole;
    all.sees_tensors &= peak->sees_tensors;
    for (const TensorRole role : kAllRoles) all.roles[role] += peak->roles[role];
    all.driver_bytes += peak->driver_bytes;
    all.unused_bytes += peak->unused_bytes;
    all.lines.insert(all.lines.end(), peak->lines.begin(), peak->lines.end());
  }
  put_in_order(all.lines);
  return all;
}

void put_in_order(std::vector<PeakLine>& lines) {
  std::map<std::tuple<std::string, uint32_t, std::string>, PeakLine> by_place;
  for (const PeakLine& line : lines) {
    const auto [entry, is_new] = by_place.try_emplace({line.file, line.line, line.function}, line);
    if (is_new) continue;
    for (const auto& [taker, share] : line.parts) add_share(entry->second, taker, share);
  }
  std::vector<std::pair<uint64_t, PeakLine*>> by_size;
  by_size.reserve(by_place.size());
  for (auto& [place, line] : by_place) by_size.emplace_back(line.bytes(), &line);
  std::ranges::stable_sort(by_size, std::greater(), [](const auto& one) { return one.first; });
  for (size_t at = kMostPeakLines; at < by_size.size(); ++at) by_size[at].second->parts.clear();
  lines.clear();
  for (auto& [place, line] : by_place) {
    if (line.bytes() > 0) lines.push_back(std::move(line));
  }
}

Peak without_folders(Peak peak) {
  std::set<std::string> files;
  for (const PeakLine& line : peak.lines) files.insert(line.file);
  for (PeakLine& line : peak.lines) {
    size_t shared = 0;
    for (const std::string& other : files) {
      if (other != line.file) shared = std::max(shared, shared_ending(line.file, other));
    }
    std::string_view folders = line.file;
    for (size_t kept = 0; kept <= shared; ++kept) take_last_name(folders);
    line.file.erase(0, line.file.find_first_not_of('/', folders.size()));
  }
  put_in_order(peak.lines);
  return peak;
}

size_t shared_ending(std::string_view one, std::string_view other) {
  size_t names = 0;
  while (!one.empty() && !other.empty() && take_last_name(one) == take_last_name(other)) ++names;
  return names;
}

}  // namespace cudaclean
