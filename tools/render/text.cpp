#include "render/text.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace cudaclean {
namespace {

bool continues_letter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// The length of the harmless character that `text` starts with; 0 if it starts with none.
size_t harmless_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc2 || first > 0xf4 || text.size() < length) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!continues_letter(byte)) return 0;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3f);
  }
  const auto within = [code](uint32_t low, uint32_t high) { return code >= low && code <= high; };
  const uint32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool harmful = !within(least, 0x10ffff) || within(0xd800, 0xdfff) ||
                       within(0x2028, 0x202e) || within(0x2066, 0x2069) || within(0xfffe, 0xffff);
  return harmful ? 0 : length;
}

size_t width_of(std::string_view text) {
  return text.size() - static_cast<size_t>(std::ranges::count_if(text, continues_letter));
}

std::string cut_to(std::string text, size_t width) {
  if (width_of(text) <= width) return text;
  size_t end = 0;
  for (size_t letters = 0; letters + 3 < width || continues_letter(text[end]); ++end) {
    if (!continues_letter(text[end])) ++letters;
  }
  return text.substr(0, end) + "...";
}

bool wants_colour() {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (refusal == nullptr || *refusal == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

void tell(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("cudaclean: {}\n", printable(message)).c_str(), stderr);
}

std::string styled(Style style, std::string_view text) {
  static const bool colour = wants_colour();
  constexpr const char* kCodes[] = {"", "1", "2", "32", "33", "1;31"};
  if (!colour || style == Style::kPlain) return printable(text);
  return fmt::format("\033[{}m{}\033[0m", kCodes[static_cast<size_t>(style)], printable(text));
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : SIZE_MAX;
}

std::string paragraph(Style style, std::string_view label, std::string_view text, size_t indent) {
  const size_t screen = terminal_width();
  const std::string safe = printable(text);
  std::string result = std::string(indent, ' ') + styled(style, label);
  size_t used = indent + width_of(label);
  for (std::string_view rest = safe; !rest.empty();) {
    const bool is_command = rest.starts_with("cudaclean") || rest.starts_with("kill -");
    const std::string_view word = rest.substr(0, is_command ? rest.find(". ") : rest.find(' '));
    rest.remove_prefix(word.size());
    const bool has_stop = rest.starts_with('.');
    const size_t width = width_of(word) + (has_stop ? 1 : 0);
    if (used > indent + 2 && used + 1 + width > screen) {
      used = indent + 2;
      result += '\n' + std::string(used, ' ');
    } else if (used > indent) {
      result += ' ';
      ++used;
    }
    result.append(word).append(has_stop ? "." : "");
    used += width;
    rest.remove_prefix(std::min<size_t>(has_stop ? 2 : 1, rest.size()));
  }
  return result + '\n';
}

Table::Table(const std::vector<std::string>& headings) : rows_(1) {
  for (const std::string& heading : headings) {
    to_the_right_.push_back(heading.starts_with('>'));
    rows_[0].emplace_back(heading.substr(to_the_right_.back() ? 1 : 0), Style::kDim);
  }
}

std::string Table::render(size_t indent) const {
  std::string text;
  for (const std::string& line : lines(indent)) text += line;
  return text;
}

std::vector<std::string> Table::lines(size_t indent) const {
  constexpr size_t kNarrowest = 8;
  std::vector<size_t> widths(to_the_right_.size());
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(row[column].text));
    }
  }
  const size_t screen = terminal_width();
  std::vector<std::string> lines;
  for (const auto& row : rows_) {
    std::string& text = lines.emplace_back(indent, ' ');
    size_t used = indent;
    for (size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      const std::string padding(widths[column] - width_of(cell.text), ' ');
      if (to_the_right_[column]) text += padding;
      if (column + 1 == row.size()) {
        text += styled(cell.style, cut_to(cell.text, std::max(screen, used + kNarrowest) - used)) +
                '\n';
      } else if (widths[column] > 0) {
        text += styled(cell.style, cell.text) + (to_the_right_[column] ? "" : padding) + "  ";
        used += widths[column] + 2;
      }
    }
  }
  return lines;
}

}  // namespace cudaclean
