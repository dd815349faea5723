// The man pages, made from what the commands have declared. The build runs this command.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <stdexcept>

#include "act/output_file.h"
#include "commands/command.h"
#include "commands/syntax.h"

namespace cudaclean {
namespace {

// Unescaped, these would be typeset as hyphens, curly quotes and accents, which no shell takes.
std::string roff(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    switch (letter) {
      case '\\': result += "\\e"; break;
      case '-': result += "\\-"; break;
      case '\'': result += "\\(aq"; break;
      case '"': result += "\\(dq"; break;
      case '`': result += "\\(ga"; break;
      case '^': result += "\\(ha"; break;
      case '~': result += "\\(ti"; break;
      // At the start of a line, a dot would begin a request.
      case '.': result += result.empty() || result.back() == '\n' ? "\\&." : "."; break;
      default: result += letter;
    }
  }
  return result;
}

std::string roff_bold(std::string_view text) { return "\\fB" + roff(text) + "\\fR"; }
std::string roff_italic(std::string_view text) { return "\\fI" + roff(text) + "\\fR"; }

std::string page_name(const CommandSyntax& command) { return "cudaclean-" + command.name; }

// Hyphenation is off, because it would split the names of options.
std::string page_head(const std::string& name, std::string_view summary) {
  std::string title = name;
  std::ranges::transform(title, title.begin(), [](unsigned char c) { return std::toupper(c); });
  return fmt::format(R"(.nr HY 0
.ds AD l
.TH {} 1 "" "cudaclean {}" "User Commands"
.nh
.ad l
.SH NAME
{} \- {}
)",
                     roff(title), CUDACLEAN_VERSION, roff(name), roff(summary));
}

std::string see_manual() {
  return "The full manual starts at README.md, in the folder that " +
         roff_bold("cudaclean manual-path") + " prints.\n";
}

std::string synopsis_line(const std::string& program, const CommandSyntax& command) {
  std::string line = roff_bold(program) + " [" + roff_italic("OPTIONS") + "]";
  for (const OptionSyntax& option : command.options) {
    if (option.names.empty()) line += " [" + roff_italic(option.word) + "]";
  }
  if (command.runs_a_command) {
    line += fmt::format(" {} {} [{}...]", roff_bold("--"), roff_italic("COMMAND"),
                        roff_italic("ARGUMENT"));
  }
  return line + "\n";
}

std::string option_entry(const OptionSyntax& option) {
  std::vector<std::string> names(option.names.size());
  std::ranges::transform(option.names, names.begin(), roff_bold);
  if (names.empty()) names.push_back(roff_italic(option.word));
  const std::string value = option.placeholder.empty() ? "" : " " + roff_italic(option.placeholder);
  return fmt::format(".TP\n{}{}\n{}\n", fmt::join(names, ", "), value, roff(option.help));
}

std::string command_page(const CommandSyntax& command) {
  std::string page = page_head(page_name(command), command.summary);
  page += ".SH SYNOPSIS\n" + synopsis_line("cudaclean " + command.name, command);
  if (command.name == "inspect") page += ".br\n" + synopsis_line(page_name(command), command);
  page += ".SH DESCRIPTION\n" + roff(command.summary) + ".\n";

  std::string words;
  std::string options;
  for (const OptionSyntax& option : command.options) {
    (option.names.empty() ? words : options) += option_entry(option);
  }
  if (!words.empty()) page += ".SH ARGUMENTS\n" + words;
  page += ".SH OPTIONS\n" + options;
  page += ".SH EXAMPLE\n.EX\n" + roff(command.example) + "\n.EE\n";
  return page + ".SH SEE ALSO\n.BR cudaclean (1)\n.PP\n" + see_manual();
}

std::string overview_page(const std::vector<CommandSyntax>& commands) {
  std::string page = page_head("cudaclean", CUDACLEAN_SUMMARY);
  page += fmt::format(".SH SYNOPSIS\n{} {} [{}]\n.br\n{} | {}\n", roff_bold("cudaclean"),
                      roff_italic("COMMAND"), roff_italic("OPTIONS"), roff_bold("cudaclean --help"),
                      roff_bold("--version"));
  page += ".SH DESCRIPTION\n" + roff(CUDACLEAN_SUMMARY) + ".\n.SH COMMANDS\n";
  std::vector<std::string> others;
  for (const CommandSyntax& command : commands) {
    page += fmt::format(".TP\n{}\n{}\n", roff_bold(command.name), roff(command.summary));
    others.push_back(roff_bold(page_name(command)) + "(1)");
  }
  return page + fmt::format(".SH SEE ALSO\n{}\n.PP\n{}", fmt::join(others, ",\n"), see_manual());
}

class ManPages : public Command {
  void declare(Options& options) override {
    options.text("folder", "FOLDER", folder_, "Where the pages go");
  }

  int run() override {
    if (folder_.empty()) throw std::runtime_error("name a folder for the pages");
    std::filesystem::create_directories(folder_);
    const std::vector<CommandSyntax> commands = declared_syntax();
    for (const CommandSyntax& command : commands) {
      write_output_file(folder_ + "/" + page_name(command) + ".1", command_page(command));
    }
    // The build takes this page as the sign that all are written.
    write_output_file(folder_ + "/cudaclean.1", overview_page(commands));
    return kFine;
  }

  std::string folder_;
};

const bool man_pages_registered = register_command({.rank = 930,
                                                    .name = "write-man-pages",
                                                    .summary = "Write the man pages",
                                                    .example = "cudaclean write-man-pages man1",
                                                    .hidden = true},
                                                   std::make_unique<ManPages>());

}  // namespace
}  // namespace cudaclean
