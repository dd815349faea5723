// Text for a terminal. Names from other processes pass through printable() on their way there.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cudaclean {

// Valid UTF-8 on one line: control characters, escapes, direction overrides and stray bytes are
// written out as \xNN.
std::string printable(std::string_view text);

// Writes "cudaclean: <message>" to standard error.
void tell(std::string_view message);

enum class Style { kPlain, kBold, kDim, kGood, kWarning, kBad };

// printable(text), in colour if standard output is a terminal and NO_COLOR is not set.
std::string styled(Style style, std::string_view text);

// The columns of standard output; SIZE_MAX if that is no terminal.
size_t terminal_width();

// `label` and printable(text), broken between words on a terminal. A command stays whole.
std::string paragraph(Style style, std::string_view label, std::string_view text,
                      size_t indent = 0);

class Table {
 public:
  struct Cell {
    Cell(std::string_view text, Style style = Style::kPlain)
        : text(printable(text)), style(style) {}                     // NOLINT
    Cell(const std::string& text) : Cell(std::string_view(text)) {}  // NOLINT
    Cell(const char* text) : Cell(std::string_view(text)) {}         // NOLINT
    std::string text;
    Style style;
  };

  // A heading that starts with '>' is aligned to the right.
  explicit Table(const std::vector<std::string>& headings);
  void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }
  bool empty() const { return rows_.size() == 1; }

  // On a terminal, the last column is cut to fit.
  std::string render(size_t indent = 2) const;
  std::vector<std::string> lines(size_t indent) const;  // the headings first

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace cudaclean
