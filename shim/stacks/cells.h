// A notebook's cells, whose files are on no disk and have names that tell a user nothing.
#pragma once

#include <string_view>

#include "stacks/python.h"

namespace cudaclean::stacks {

// Also before CUDA is up. A later cell with the same file replaces an earlier one.
void add_cell(std::string_view file, std::string_view name, std::string_view text);

// Gives such a frame the cell's name as its file, and the text of its line.
void name_if_in_cell(PythonFrame& frame);

}  // namespace cudaclean::stacks
