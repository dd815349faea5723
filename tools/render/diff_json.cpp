#include "check/stored_peak.h"
#include "render/diff.h"

namespace cudaclean {
namespace {

std::vector<std::pair<const char*, uint64_t>> bytes_by_role(const Peak& peak) {
  std::vector<std::pair<const char*, uint64_t>> all;
  all.reserve(kAllRoles.size() + 2);
  for (const TensorRole role : kAllRoles) all.emplace_back(name_of(role), peak.roles[role]);
  all.insert(all.end(), {{kStoredDriver, peak.driver_bytes}, {"unused", peak.unused_bytes}});
  return all;
}

// What is not known is left out, to keep baselines small.
Json taker_json(const Taker& taker) {
  Json entry{{"role", taker.role ? name_of(*taker.role) : kStoredDriver}};
  if (taker.is_backward) entry["backward"] = true;
  if (!taker.module.empty()) entry["module"] = taker.module;
  if (!taker.library.empty()) entry["library"] = taker.library;
  if (!taker.caller.empty()) entry["caller"] = taker.caller;
  return entry;
}

Json place_json(const PeakLine& line) {
  return {{"file", line.file},
          {"line", line.line},
          {"function", line.function},
          {"source", or_null(line.source)}};
}

Json with_change(Json entry, const Change& change) {
  entry.update(
      {{"change_bytes", change.bytes()}, {"a_bytes", change.before}, {"b_bytes", change.after}});
  return entry;
}

Json run_json(const Peak& peak, const std::string& name) {
  return {{"name", name},
          {"peak_bytes", peak.bytes},
          {"has_lines", peak.has_lines},
          {"processes", peak.has_lines ? Json(peak.processes) : Json()}};
}

}  // namespace

std::vector<std::pair<const char*, Change>> changes_by_role(const PeakChange& change) {
  const auto before = bytes_by_role(change.before);
  const auto after = bytes_by_role(change.after);
  std::vector<std::pair<const char*, Change>> all;
  for (size_t at = 0; change.has_lines() && at < before.size(); ++at)
    all.emplace_back(before[at].first, Change{before[at].second, after[at].second});
  return all;
}

Json json_of(const Peak& peak) {
  Json top{{"processes", peak.processes},
           {"complete", peak.is_whole},
           {"sees_tensors", peak.sees_tensors}};
  for (const auto& [name, bytes] : bytes_by_role(peak)) top["roles"][name] = bytes;
  Json& lines = top["lines"] = Json::array();
  for (const PeakLine& line : peak.lines) {
    Json& parts = lines.emplace_back(place_json(line))["parts"];
    for (const auto& [taker, share] : line.parts)
      parts.emplace_back(taker_json(taker))["bytes"] = share.bytes;
  }
  return top;
}

Json json_of(const PeakChange& change, const RunNames& names) {
  Json top{{"a", run_json(change.before, names.before)},
           {"b", run_json(change.after, names.after)},
           {"change_bytes", Change{change.before.bytes, change.after.bytes}.bytes()},
           {"roles", nullptr},
           {"lines", Json::array()},
           {"notes", notes_on(change, names)}};
  for (const auto& [name, role] : changes_by_role(change))
    top["roles"][name] = with_change(Json::object(), role);
  for (const LineChange& line : change.lines) {
    Json& entry = top["lines"].emplace_back(with_change(place_json(line.latest()), line.change));
    entry["in_a"] = line.before ? place_json(*line.before) : Json();
    Json& parts = entry["parts"] = Json::array();
    for (const auto& [taker, part] : line.parts)
      parts.push_back(with_change(taker_json(taker), part));
  }
  return top;
}

std::string diff_json(const PeakChange& change, const RunNames& names) {
  Json top{{"schema", kJsonSchema}};
  top.update(json_of(change, names));
  return to_text(top, 2) + "\n";
}

}  // namespace cudaclean
