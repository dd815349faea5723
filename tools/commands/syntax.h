// What the commands have declared, as plain values.
#pragma once

#include <string>
#include <vector>

namespace cudaclean {

struct OptionSyntax {
  std::vector<std::string> names;  // with their dashes; none for a word that stands alone
  std::string placeholder;         // empty for a flag. "a|b" lists all that the value can be.
  std::string help;
  std::string word;  // what --help calls a word that stands alone
};

struct CommandSyntax {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<OptionSyntax> options;
  bool runs_a_command = false;
};

// Hidden commands and hidden options are left out.
std::vector<CommandSyntax> declared_syntax();

}  // namespace cudaclean
