#include "render/tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "memory/step_room.h"
#include "render/json_stream.h"
#include "render/out_of_memory.h"
#include "render/roles.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

constexpr size_t kMostShown = 12;
constexpr size_t kMostAtPeak = 3;

// A program whose main() has returned has next to nothing left.
bool shows_peak(const Ledger& ledger) {
  return ledger.state == State::kExited && ledger.tensors &&
         ledger.tensors->total.live_bytes < ledger.tensors->total.peak_bytes / 2;
}

Json trend_of(const Ledger& ledger, const Sample& sample) {
  Json trend = Json::array();
  const ledger::Rises rises = ledger.rises_of(sample.floor);
  for (const ledger::Rise& rise : std::span(rises.points).first(rises.count)) {
    trend.push_back({{"clock", rise.tensors},
                     {"step", rise.step},
                     {"time", unix_seconds(ledger, rise.time_ns)},
                     {"bytes", rise.floor.bytes},
                     {"count", rise.floor.count}});
  }
  return trend;
}

void write_sites(const Profile& profile, JsonStream& out) {
  const Ledger& ledger = profile.ledger();
  std::map<std::pair<Ref, uint32_t>, JsonStream::Value> frames;
  const auto add_frame = [&](const ledger::Frame& frame) {
    const std::pair key(frame.source, frame.position);
    if (!frames.contains(key)) frames.emplace(key, Json(ledger.python_frame(frame)));
    out.add(frames.at(key));
  };
  out.open(Json::array());
  for (const Sample& sample : profile.samples()) {
    if (!sample.is_tensor()) continue;
    out.open({{"id", sample.id},
              {"framework", sample.pool->name},
              {"gpu", ledger.gpu_uuid(sample.gpu)},
              {"role", name_of(sample.role)},
              {"module", or_null(std::string(sample.module))},
              {"live_bytes", sample.live.bytes},
              {"live_count", sample.live.count},
              {"peak_bytes", sample.high.bytes},
              {"peak_count", sample.high.count},
              {"bytes_at_peak", sample.at_peak.bytes},
              {"allocations", sample.made},
              {"trend", trend_of(ledger, sample)},
              {"own_frame", sample.own != nullptr ? Json(*sample.own) : Json()}});
    out.key("stack").open(Json::array());
    if (const auto raw = ledger.raw_stacks.find(sample.stack); raw != ledger.raw_stacks.end())
      std::ranges::for_each(raw->second.python, add_frame);
    out.close();
    out.close();
  }
  out.close();
}

std::string render_roles(const Profile& profile) {
  const Roles at_peak = roles_at(profile, Moment::kPeak);
  if (!at_peak.are_known()) return {};
  const Roles now = roles_at(profile, Moment::kNow);
  Table table({"", profile.ledger().lives() ? ">NOW" : ">AT THE END", ">AT THE PEAK"});
  for (const TensorRole role : kAllRoles)
    table.add({name_of(role), format_size(now[role]), format_size(at_peak[role])});
  return table.render(4) + render_step_room(step_room(profile), 2);
}

std::string render_parts(const Line& line, Moment moment) {
  constexpr size_t kMostParts = 6;
  const std::vector<Part> parts = parts_of(line, moment);
  if (parts.size() == 1 && taker_of(parts[0]).empty()) return {};
  std::vector<Portion> rows;
  rows.reserve(parts.size());
  for (const Part& part : parts) rows.push_back({part.bytes, printable(describe(part))});
  return render_largest(rows, kMostParts, 6);
}

std::string render_lines_at(const Profile& profile, Moment moment, size_t most, Symbols& symbols,
                            Frames frames) {
  const std::vector<Line> lines = profile.lines(
      [&](const Sample& sample) { return sample.is_tensor() ? sample.at(moment) : Amount{}; });
  std::string text;
  for (const Line& line : std::span(lines).first(std::min(lines.size(), most))) {
    text += fmt::format(
        "  {} {} on cuda:{}\n", styled(Style::kBold, format_size(line.amount.bytes)),
        moment == Moment::kPeak ? "at the peak" : "in " + counted(line.amount.count, "tensor"),
        line.largest().gpu);
    text += render_stack(symbols.shown(profile.ledger(), line.largest().stack), 6, frames) +
            render_parts(line, moment);
  }
  if (lines.size() <= most) return text;
  return text + fmt::format("  and {}; --json lists them all\n",
                            counted(lines.size() - most, "smaller line"));
}

}  // namespace

std::string render_tensors(const Profile& profile, Symbols& symbols, Frames frames) {
  const Ledger& ledger = profile.ledger();
  if (!ledger.tensors) return {};
  const Tensors& tensors = *ledger.tensors;
  std::string text =
      fmt::format("  {} in {}, of {} reserved; peak {}{}\n", format_size(tensors.total.live_bytes),
                  counted(tensors.total.live_count, "tensor"),
                  format_size(tensors.reserved_bytes()), format_size(tensors.total.peak_bytes),
                  tensors.complete ? "" : "; the file is incomplete, so some lines are missing");
  text += render_roles(profile);
  if (shows_peak(ledger))
    return text + render_lines_at(profile, Moment::kPeak, kMostShown, symbols, frames);
  text += render_lines_at(profile, Moment::kNow, kMostShown, symbols, frames);
  // Between two steps, what takes the most is not there.
  const uint64_t activations = roles_at(profile, Moment::kPeak)[TensorRole::kActivations];
  if (gain(roles_at(profile, Moment::kNow)[TensorRole::kActivations], activations) >
      tensors.total.peak_bytes / 10)
    text += render_lines_at(profile, Moment::kPeak, kMostAtPeak, symbols, frames);
  return text;
}

void write_tensors_json(const std::optional<Profile>& profile, bool with_sites, JsonStream& out) {
  if (!profile) return out.add(JsonStream::Value(nullptr));
  const Ledger& ledger = profile->ledger();
  if (!ledger.tensors) return out.add(JsonStream::Value(nullptr));
  const Tensors& tensors = *ledger.tensors;
  Json sums{{"live_bytes", tensors.total.live_bytes},
            {"live_count", tensors.total.live_count},
            {"peak_bytes", tensors.total.peak_bytes},
            {"reserved_bytes", tensors.reserved_bytes()},
            {"allocations", tensors.pools.clock},
            {"complete", tensors.complete},
            {"roles", json_of(roles_at(*profile, Moment::kNow), roles_at(*profile, Moment::kPeak))},
            {"step", json_of(step_room(*profile))},
            {"gpus", Json::array()}};
  for (size_t gpu = 0; gpu < tensors.gpus.size(); ++gpu) {
    sums["gpus"].push_back({{"gpu", ledger.gpus[gpu].uuid},
                            {"ordinal", gpu},
                            {"live_bytes", tensors.gpus[gpu].live_bytes},
                            {"peak_bytes", tensors.gpus[gpu].peak_bytes},
                            {"reserved_bytes", tensors.pools.reserved_bytes[gpu]}});
  }
  out.open(sums);
  if (with_sites) write_sites(*profile, out.key("sites"));
  out.close();
}

}  // namespace cudaclean
