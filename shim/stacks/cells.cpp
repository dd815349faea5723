#include "stacks/cells.h"

#include <atomic>

#include "source_line.h"

namespace cudaclean::stacks {
namespace {

constexpr size_t kMostOfACell = 64U << 10;
constexpr size_t kMostOfAllCells = 16U << 20;  // later ones keep only their names

// A list that only gains at its front needs no lock, which a fork could leave taken.
struct Cell {
  std::string file;
  std::string name;
  std::string text;
  const Cell* before;
};
std::atomic<const Cell*> latest_cell{nullptr};
std::atomic<size_t> bytes_of_cells{0};

}  // namespace

void add_cell(std::string_view file, std::string_view name, std::string_view text) {
  text = text.substr(0, bytes_of_cells < kMostOfAllCells ? kMostOfACell : 0);
  bytes_of_cells += text.size();
  auto* cell = new Cell{std::string(file), std::string(name), std::string(text), latest_cell};
  while (!latest_cell.compare_exchange_weak(cell->before, cell)) {
  }
}

void name_if_in_cell(PythonFrame& frame) {
  const Cell* cell = latest_cell;
  if (cell == nullptr || frame.file.find("-packages/") != std::string::npos) return;
  while (cell != nullptr && cell->file != frame.file) cell = cell->before;
  if (cell == nullptr) return;
  frame.file = cell->name;
  frame.source = source_line(cell->text, frame.line);
}

}  // namespace cudaclean::stacks
