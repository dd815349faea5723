#include "render/out_of_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "files.h"
#include "memory/why_out_of_memory.h"
#include "observe/own_code.h"
#include "render/answer.h"
#include "render/roles.h"
#include "render/stack_text.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

// Below the largest line come the modules and library functions that took it.
std::string render_lines(const Profile& profile, uint8_t gpu, bool of_tensors, size_t most) {
  const std::vector<Line> lines = profile.lines([&](const Sample& sample) {
    return sample.gpu == gpu &&
                   (of_tensors ? sample.is_tensor() : sample.is_in(ledger::Account::kDevice))
               ? sample.at_oom
               : Amount{};
  });
  if (lines.empty()) return {};
  std::vector<Portion> rows;
  rows.reserve(lines.size());
  for (const Line& line : lines) {
    rows.push_back(
        {line.amount.bytes,
         fmt::format("{} ({})", line_in_words(blamed_frame(profile.ledger(), line.largest().stack)),
                     counted(line.amount.count, of_tensors ? "tensor" : "allocation"))});
  }
  std::vector<Part> parts = parts_of(lines[0], Moment::kFailure);
  const size_t for_lines = std::min<size_t>(lines.size(), 2);
  parts.resize(of_tensors && parts.size() > 1 ? std::min(parts.size(), gain(for_lines, most)) : 0);
  std::erase_if(parts, [&](const Part& part) { return part.bytes < lines[0].amount.bytes / 20; });
  std::string below;
  for (const Part& part : parts)
    below +=
        fmt::format("    {:>10}  {}\n", format_size(part.bytes), shortened(describe(part), 100));
  std::string text = render_largest(rows, most - parts.size());
  return text.insert(text.find('\n') + 1, below);
}

// Naming the driver's sites takes time, and a job is waiting.
void resolve_largest_sites(const Ledger& ledger, uint8_t gpu, Symbols& symbols) {
  constexpr size_t kMostSites = 256;
  std::vector<std::pair<uint64_t, Ref>> sites;
  for (const auto& [ref, site] : ledger.sites) {
    const uint64_t bytes = std::max(site.live_bytes, site.at_oom.bytes);
    if (site.gpu == gpu && bytes > 0) sites.emplace_back(bytes, site.stack);
  }
  std::ranges::sort(sites, std::greater());
  for (const auto& [bytes, stack] : std::span(sites).first(std::min(sites.size(), kMostSites)))
    symbols.shown(ledger, stack);
}

// The driver's sites have lines only if they are resolved first.
Profile profile_at(const Ledger& ledger, const ledger::OutOfMemory& oom, Symbols& symbols) {
  if (oom.tensor_bytes == 0) resolve_largest_sites(ledger, oom.gpu, symbols);
  return Profile(ledger);
}

std::string render_driver_sites(const Profile& profile, uint8_t gpu, size_t most) {
  const std::string lines = render_lines(profile, gpu, false, most);
  return lines.empty() ? "" : "  Its largest sites:\n" + lines;
}

}  // namespace

std::string shortened(std::string_view text, size_t most) {
  if (text.size() <= most) return printable(text);
  const size_t head = most / 3;
  return printable(text.substr(0, head)) + "..." +
         printable(text.substr(text.size() - most + head));
}

std::string line_in_words(const Frame& frame) {
  return frame.file.empty() && frame.module.empty() ? "an unknown line"
                                                    : shortened(describe(frame), 80);
}

std::string render_largest(std::vector<Portion> rows, size_t most, size_t indent) {
  std::ranges::stable_sort(rows, std::greater(), &Portion::bytes);
  if (most == 1) rows.resize(std::min<size_t>(rows.size(), 1));
  if (rows.size() > most) {
    Portion rest{0, fmt::format("{} more", rows.size() - most + 1)};
    for (; rows.size() >= most; rows.pop_back()) rest.bytes += rows.back().bytes;
    rows.push_back(rest);
  }
  std::string text;
  for (const Portion& row : rows) {
    text += fmt::format("{:>{}}  {}\n", row.bytes > 0 ? format_size(row.bytes) : "?", indent + 10,
                        row.what);
  }
  return text;
}

Explanation::Explanation(const Ledger& ledger, const ledger::OutOfMemory& oom, Symbols& symbols)
    : oom_(oom), profile_(profile_at(ledger, oom, symbols)), finding_(explain(profile_, oom)) {
  for (const Ref stack : {finding_.stack, oom.stack}) symbols.shown(ledger, stack);
  answer_ = answer_for(finding_, std::get<RanOut>(finding_.what));
}

bool Explanation::blames_others() const {
  const RanOut::Cause cause = std::get<RanOut>(finding_.what).cause;
  return cause == RanOut::Cause::kNeighbour || cause == RanOut::Cause::kOwnWorkers;
}

std::string Explanation::cause_and_fix() const {
  return "out of memory: " + shortened(answer_.cause, 300) + "\n" +
         render_evidence_and_fix(finding_, answer_, 2);
}

std::string Explanation::details(size_t most_lines) const {
  const Roles& roles = std::get<RanOut>(finding_.what).roles;
  std::vector<std::string> lines;
  if (!answer_.evidence.empty() || (blames_a_line(finding_) && finding_.stack != oom_.stack))
    lines.push_back(asked_by(*finding_.ledger, oom_.stack));
  for (const std::string& note : answer_.notes) lines.push_back(printable(note));
  if (roles.are_known() && answer_.evidence.empty()) lines.push_back(roles_in_words(roles));
  lines.resize(std::min(lines.size(), most_lines));
  std::string text;
  for (const std::string& line : lines) text += "  " + line + "\n";
  const size_t rows = std::min<size_t>(gain(lines.size() + 1, most_lines), 6);
  if (rows == 0) return text;
  if (oom_.tensor_bytes == 0) return text + render_driver_sites(profile_, oom_.gpu, rows);
  return text + fmt::format("  Its tensors took {} of the {} reserved. The largest lines:\n{}",
                            format_size(oom_.tensor_bytes), format_size(oom_.reserved_bytes),
                            render_lines(profile_, oom_.gpu, true, rows));
}

std::string render_holders_then(const Ledger& ledger) {
  std::string_view rest = ledger.oom ? ledger.oom->others : "";
  if (std::ranges::count(rest, '\n') < 2) return {};  // one line says that there was no other
  std::string text = "  At that moment:\n";
  while (!rest.empty()) text += "  " + printable(take_until(rest, '\n')) + "\n";
  return text;
}

std::string render_driver_share(const Ledger& ledger, uint8_t gpu, Ref asker, Symbols& symbols) {
  resolve_largest_sites(ledger, gpu, symbols);
  symbols.shown(ledger, asker);
  return "  " + asked_by(ledger, asker) + "\n" + render_driver_sites(Profile(ledger), gpu, 4);
}

}  // namespace cudaclean
