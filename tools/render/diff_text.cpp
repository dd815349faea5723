#include <fmt/core.h>

#include "check/peak.h"
#include "holders/diagnosis.h"
#include "render/diff.h"
#include "render/roles.h"
#include "render/stack_text.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string signed_size(const Change& change) {
  return change.size() == 0 ? "0" : (change.grew() ? "+" : "-") + format_size(change.size());
}

// Such as: step at train.py:41
std::string describe_place(const PeakLine& line) {
  if (line.file.empty()) return "no line of yours";
  Frame frame;
  frame.function = line.function.empty() ? "?" : line.function;
  return line.line == 0 ? fmt::format("{} in {}", short_function(frame), line.file)
                        : fmt::format("{} at {}:{}", short_function(frame), line.file, line.line);
}

std::string describe_taker(const Taker& taker) {
  std::string text = taker.role ? name_of(*taker.role) : "driver";
  if (taker.is_backward) return text + ": backward()";
  if (!taker.caller.empty()) return text + ": called by " + taker.caller;
  const std::string& name = taker.module.empty() ? taker.library : taker.module;
  return name.empty() ? text : text + ": " + name;
}

// They do not if the line has only one, and nothing is known of what that is for.
bool parts_say_more(const LineChange& line) {
  if (line.parts.size() != 1 || line.latest().parts.size() != 1) return true;
  const Taker& taker = line.parts[0].first;
  return taker.role.value_or(TensorRole::kOther) != TensorRole::kOther || taker.is_backward ||
         !taker.module.empty() || !taker.library.empty();
}

std::string render_line_change(const LineChange& line, size_t indent, size_t most_parts) {
  constexpr size_t kSizeWidth = 11;
  const PeakLine& latest = line.latest();
  std::string text =
      fmt::format("{:{}}{:>{}}  {} ({} to {})\n", "", indent, signed_size(line.change), kSizeWidth,
                  styled(Style::kBold, describe_place(latest)), size_or_zero(line.change.before),
                  size_or_zero(line.change.after));
  const auto add = [&](Style style, const std::string& more) {
    text.append(indent + kSizeWidth + 6, ' ').append(styled(style, more)).append("\n");
  };
  if (!latest.source.empty()) add(Style::kPlain, latest.source);
  if (line.before && !line.before->source.empty() && line.before->source != latest.source)
    add(Style::kDim, "was: " + line.before->source);
  if (!parts_say_more(line)) return text;
  const size_t shown = std::min(most_parts, line.parts.size());
  for (const auto& [taker, part] : std::span(line.parts).first(shown))
    add(Style::kDim, signed_size(part) + "  " + describe_taker(taker));
  if (shown < line.parts.size())
    add(Style::kDim, "and " + counted(line.parts.size() - shown, "smaller part"));
  return text;
}

std::string render_line_changes(std::span<const LineChange> lines, size_t indent, size_t most,
                                const char* to_see_all) {
  constexpr size_t kMostParts = 4;
  std::string text;
  for (const LineChange& line : lines.first(std::min(most, lines.size())))
    text += render_line_change(line, indent, most == SIZE_MAX ? SIZE_MAX : kMostParts);
  if (lines.size() <= most) return text;
  return text + fmt::format("{:{}}{} changed too. {}\n", "", indent,
                            counted(lines.size() - most, "more line"), to_see_all);
}

void add_notes_on(const Peak& peak, const std::string& name, std::vector<std::string>& notes) {
  if (!peak.is_whole)
    notes.push_back(fmt::format("The record of {} is incomplete, so lines may be missing.", name));
  if (!peak.sees_tensors) {
    notes.push_back(fmt::format(
        "The tensors of {} were not seen, so its lines are those that made a pool grow.", name));
  }
  if (std::ranges::any_of(
          peak.lines, [](const PeakLine& line) { return line.line != 0 && line.source.empty(); })) {
    notes.push_back(
        fmt::format("Some source files of {} have changed or cannot be read. Their lines were "
                    "matched by function, order and size.",
                    name));
  }
  if (peak.lines.size() >= kMostPeakLines)
    notes.push_back(fmt::format("Only the {} largest lines of {} count.", kMostPeakLines, name));
}

}  // namespace

std::vector<std::string> notes_on(const PeakChange& change, const RunNames& names) {
  std::vector<std::string> notes;
  for (const auto& [peak, name] :
       {std::pair(&change.before, names.before), std::pair(&change.after, names.after)}) {
    if (!peak->has_lines) {
      notes.push_back(
          fmt::format("An earlier release wrote {}, with no roles or lines of the peak. To compare "
                      "those, write it again with check --json-out or --save-baseline.",
                      name));
    } else if (peak->bytes == 0) {
      notes.push_back(fmt::format("No GPU memory was recorded for {}.", name));
    }
    if (change.has_lines()) add_notes_on(*peak, name, notes);
  }
  if (std::ranges::any_of(change.lines, [](const LineChange& line) { return !line.before; }) &&
      std::ranges::any_of(change.lines, [](const LineChange& line) { return !line.after; })) {
    notes.emplace_back(
        "Each peak has lines that hold nothing at the other. Unless those were added and removed, "
        "the peak has moved to another part of the program.");
  }
  if (change.has_lines() && std::max(change.before.processes, change.after.processes) > 1) {
    notes.push_back(fmt::format(
        "The processes that shared the GPU at the peak are added up: {} of {}, and {} of {}.",
        change.before.processes, names.before, change.after.processes, names.after));
  }
  return notes;
}

std::string diff_text(const PeakChange& change, const RunNames& names, size_t most_lines) {
  Table table({"", ">A", ">B", ">CHANGE"});
  const auto add = [&](const char* name, const Change& row) {
    table.add({name, size_or_zero(row.before), size_or_zero(row.after), signed_size(row)});
  };
  add("peak", {change.before.bytes, change.after.bytes});
  for (const auto& [name, role] : changes_by_role(change)) {
    if (role.before > 0 || role.after > 0) add(name, role);
  }
  std::string text = fmt::format("A: {}\nB: {}\n\n{}\n", printable(names.before),
                                 printable(names.after), table.render());
  text += render_line_changes(change.lines, 0, most_lines, "To see all, add --all.");
  if (change.has_lines() && change.lines.empty())
    text += "No line holds more or less at the peak.\n";
  for (const std::string& note : notes_on(change, names))
    text += paragraph(Style::kDim, "note:", note);
  return text;
}

std::string why_above_baseline(const PeakChange& change) {
  if (!change.has_lines()) {
    return "An earlier release saved that baseline without its lines. To be told which line grew, "
           "save it again with --save-baseline, on the code that it was made from.";
  }
  const LineChange* grown = change.largest_increase();
  std::string text = grown == nullptr ? "No line holds more than in the baseline."
                                      : fmt::format("The largest increase is {}, from {}.",
                                                    format_size(grown->change.size()),
                                                    describe_place(grown->latest()));
  if (const Change unused = change.unused();
      unused.grew() && (grown == nullptr || unused.size() > grown->change.size()))
    text += fmt::format(" The pools' unused memory grew by {}.", format_size(unused.size()));
  return text;
}

std::string render_since_baseline(const PeakChange& change, size_t indent) {
  constexpr size_t kMostLines = 5;
  if (!change.has_lines()) return {};
  std::string roles;
  for (const auto& [name, role] : changes_by_role(change)) {
    if (role.size() > 0)
      roles += fmt::format("{}{} {}", roles.empty() ? "" : "   ", name, signed_size(role));
  }
  std::string text;
  if (!roles.empty()) text = fmt::format("{:{}}Since the baseline: {}\n", "", indent, roles);
  std::vector<LineChange> lines = change.lines;
  std::ranges::stable_partition(lines, [](const LineChange& line) { return line.change.grew(); });
  text += render_line_changes(lines, indent, kMostLines, "--json-out has them all.");
  for (const std::string& note : notes_on(change, {"the baseline", "this run"}))
    text += paragraph(Style::kDim, "note:", note, indent);
  return text;
}

}  // namespace cudaclean
