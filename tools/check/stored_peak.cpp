#include "check/stored_peak.h"

#include <fmt/format.h>

#include "check/peak.h"

namespace cudaclean {
namespace {

Taker read_taker(const JsonFile& file, const JsonFile::Value& part) {
  Taker taker{std::nullopt, file.flag(part, "backward", false), file.text(part, "module"),
              file.text(part, "library"), file.text(part, "caller")};
  const std::string name = file.text(part, "role");
  // A role that a later release adds counts as "other".
  if (name != kStoredDriver) taker.role = TensorRole::kOther;
  for (const TensorRole role : kAllRoles) {
    if (name == name_of(role)) taker.role = role;
  }
  return taker;
}

PeakLine read_peak_line(JsonFile& file, const JsonFile::Value& entry) {
  file.move_to("file");
  PeakLine line{file.text(entry, "file"),
                static_cast<uint32_t>(std::min<uint64_t>(file.number(entry, "line"), UINT32_MAX)),
                file.text(entry, "function"), file.text(entry, "source")};
  if (!entry.contains("file")) file.fail("line", "each line needs a \"file\"");
  for (const JsonFile::Value& part : file.list(entry, "parts"))
    line.parts[read_taker(file, part)].bytes += file.number(part, "bytes");
  file.move_on();
  return line;
}

}  // namespace

Peak read_peak(JsonFile& file, const JsonFile::Value& owner) {
  Peak peak{.bytes = file.number(owner, "peak_bytes")};
  if (!owner.contains("at_peak")) return peak;
  file.move_to("at_peak");
  const JsonFile::Value& stored = owner["at_peak"];
  if (!stored.contains("roles")) file.fail("at_peak", "\"at_peak\" needs \"roles\"");
  peak.has_lines = true;
  peak.is_whole = file.flag(stored, "complete", true);
  peak.sees_tensors = file.flag(stored, "sees_tensors", true);
  peak.processes = file.number(stored, "processes");
  for (const TensorRole role : kAllRoles)
    peak.roles[role] = file.number(stored["roles"], name_of(role));
  peak.driver_bytes = file.number(stored["roles"], kStoredDriver);
  peak.unused_bytes = file.number(stored["roles"], "unused");
  for (const JsonFile::Value& entry : file.list(stored, "lines"))
    peak.lines.push_back(read_peak_line(file, entry));
  put_in_order(peak.lines);
  return peak;
}

Peak parse_peak(std::string_view text, const std::string& name, std::optional<int> pid) {
  JsonFile file(text, name, "Give a report from check --json-out, or a saved baseline");
  Peak job = read_peak(file, file.top());
  if (!pid) return job;
  if (!file.top().contains("processes"))
    throw std::runtime_error(name + ": a baseline has no PIDs. Give the file's name alone");
  const JsonFile::Value& processes = file.list(file.top(), "processes");
  std::vector<uint64_t> pids;
  for (const JsonFile::Value& process : processes) {
    file.move_to("pid");
    if (pids.emplace_back(file.number(process, "pid")) == static_cast<uint64_t>(*pid))
      return processes.size() == 1 ? job : read_peak(file, process);
    file.move_on();
  }
  throw std::runtime_error(
      fmt::format("{}: it has no pid {}. Its processes are: {}", name, *pid,
                  pids.empty() ? "none" : fmt::to_string(fmt::join(pids, ", "))));
}

}  // namespace cudaclean
