#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "commands/command.h"
#include "commands/syntax.h"

namespace cudaclean {
namespace {

using Commands = std::vector<CommandSyntax>;

bool may_be(const OptionSyntax& option, const std::string& kind) {
  return ("|" + option.placeholder + "|").find("|" + kind + "|") != std::string::npos;
}
bool takes_file(const OptionSyntax& option) {
  return may_be(option, "FILE") || may_be(option, "F");
}
bool takes_folder(const OptionSyntax& option) { return may_be(option, "FOLDER"); }

// The values that an option can have, between spaces. Empty if they cannot be listed.
std::string choices(const OptionSyntax& option) {
  std::string list = option.placeholder;
  if (list.find('|') == std::string::npos) return {};
  // Capitals, as in "JOB|FILE", name kinds of values.
  if (std::ranges::any_of(list, [](char letter) { return letter >= 'A' && letter <= 'Z'; }))
    return {};
  std::ranges::replace(list, '|', ' ');
  return list;
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

// For all three shells.
std::string in_quotes(std::string_view text) {
  std::string result = "'";
  for (const char letter : text) result += letter == '\'' ? "'\\''" : std::string(1, letter);
  return result + "'";
}

constexpr const char* kBashDriver = R"bash(
_cudaclean() {
  local word=${COMP_WORDS[COMP_CWORD]} at=1 command=inspect pending= place=1
  local options= valued= words= runs=
  COMPREPLY=()
  if [[ ${1##*/} != cudaclean-inspect ]]; then
    command=${COMP_WORDS[1]} at=2
    ((COMP_CWORD > 1)) || command=
  fi
  _cudaclean_syntax "$command"
  for (( ; at <= COMP_CWORD; at++)); do
    local seen=${COMP_WORDS[at]}
    if [[ $pending && $seen == = ]]; then
      ((at < COMP_CWORD)) || word=
    elif [[ $pending ]]; then
      ((at == COMP_CWORD)) || pending=
    elif [[ $runs && ($seen != -* || ($seen == -- && at -lt COMP_CWORD)) ]]; then
      [[ $seen == -- ]] && at=$((at + 1))
      if declare -F _command_offset >/dev/null; then
        _command_offset "$at"
      elif ((at == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$word")
      else
        compopt -o default
      fi
      return
    elif ((at < COMP_CWORD)) && [[ " $valued " == *" $seen "* ]]; then
      pending=$seen
    elif ((at < COMP_CWORD)) && [[ $seen != -* ]]; then
      place=$((place + 1))
    fi
  done
  if [[ $pending ]]; then
    _cudaclean_value "$command $pending"
  elif [[ $word == -* ]]; then
    words=$options
  elif [[ $command ]]; then
    _cudaclean_value "$command $place" || words=$options
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -F _cudaclean cudaclean cudaclean-inspect
)bash";

std::string for_bash(const Commands& commands) {
  std::vector<std::string> names;
  std::string syntax;
  std::string values;
  for (const CommandSyntax& command : commands) {
    names.push_back(command.name);
    std::vector<std::string> all;
    std::vector<std::string> valued;
    int place = 0;
    for (const OptionSyntax& option : command.options) {
      std::string action;
      if (takes_file(option)) action = "compopt -o default";
      if (takes_folder(option)) action = "compopt -o dirnames";
      if (!choices(option).empty()) action = "words=" + in_quotes(choices(option));
      if (option.names.empty()) ++place;
      if (option.names.empty() && !action.empty())
        values += fmt::format("    '{} {}') {} ;;\n", command.name, place, action);
      for (const std::string& name : option.names) {
        all.push_back(name);
        if (!option.placeholder.empty()) valued.push_back(name);
        if (!action.empty())
          values += fmt::format("    '{} {}') {} ;;\n", command.name, name, action);
      }
    }
    syntax += fmt::format("    {}) options='{}' valued='{}' runs={} ;;\n", command.name,
                          fmt::join(all, " "), fmt::join(valued, " "),
                          command.runs_a_command ? "yes" : "");
  }
  return fmt::format(
      "_cudaclean_syntax() {{\n  case $1 in\n    '') options='--help --version' words='{}' ;;\n{}"
      "  esac\n}}\n\n_cudaclean_value() {{\n  words=\n  case $1 in\n{}"
      "    *) return 1 ;;\n  esac\n}}\n{}",
      fmt::join(names, " "), syntax, values, kBashDriver);
}

std::string zsh_arguments(const CommandSyntax& command) {
  std::string text = command.runs_a_command ? "_arguments -S" : "_arguments";
  for (const OptionSyntax& option : command.options) {
    std::string action = " ";
    if (takes_file(option)) action = "_files";
    if (takes_folder(option)) action = "_files -/";
    if (!choices(option).empty()) action = "(" + choices(option) + ")";
    const std::string value =
        option.placeholder.empty() ? "" : ":" + escaped(option.placeholder, ":") + ":" + action;
    if (option.names.empty()) text += " \\\n      " + in_quotes(value);
    for (const std::string& name : option.names) {
      const char* equals = !value.empty() && name.starts_with("--") ? "=" : "";
      text += " \\\n      " + in_quotes(fmt::format("*{}{}[{}]{}", name, equals,
                                                    escaped(option.help, "[]:\\"), value));
    }
  }
  return command.runs_a_command ? text + " \\\n      '(-)*:::command:_normal'" : text;
}

std::string for_zsh(const Commands& commands) {
  std::string summaries;
  std::string cases;
  for (const CommandSyntax& command : commands) {
    summaries += "      " + in_quotes(command.name + ":" + command.summary) + "\n";
    cases += fmt::format("    {}) {} ;;\n", command.name, zsh_arguments(command));
  }
  return fmt::format(R"(#compdef cudaclean cudaclean-inspect

_cudaclean() {{
  local name=inspect
  if [[ $service != *-inspect ]]; then
    local -a summaries=(
{}    )
    if ((CURRENT == 2)); then
      _describe command summaries
      return
    fi
    name=$words[2]
    shift words
    ((CURRENT--))
  fi
  case $name in
{}  esac
}}

if [[ $funcstack[1] == _cudaclean ]]; then
  _cudaclean "$@"
else
  compdef _cudaclean cudaclean cudaclean-inspect
fi
)",
                     summaries, cases);
}

std::string fish_options(const std::string& start, const CommandSyntax& command) {
  std::string text;
  for (const OptionSyntax& option : command.options) {
    text += start;
    for (const std::string& name : option.names) {
      text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    }
    if (!option.names.empty() && !option.placeholder.empty()) {
      text += takes_file(option) || takes_folder(option) ? " -r -F" : " -x";
    } else if (takes_file(option) || takes_folder(option)) {
      text += " -F";
    }
    if (!choices(option).empty()) text += " -a " + in_quotes(choices(option));
    text += " -d " + in_quotes(option.help) + "\n";
  }
  if (command.runs_a_command) text += start + " -a '(__cudaclean_job)'\n";
  return text;
}

std::string for_fish(const Commands& commands) {
  std::string text = R"(function __cudaclean_is
  set -l words (commandline -opc)
  test "$words[2]" = "$argv[1]"
end

function __cudaclean_job
  set -l words (commandline -opc)
  set -l dashes (contains -i -- -- $words); or return
  set -e words[1..$dashes]
  complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end

complete -c cudaclean -f
complete -c cudaclean-inspect -f
)";
  for (const CommandSyntax& command : commands) {
    text += fmt::format("complete -c cudaclean -n __cudaclean_is -a {} -d {}\n", command.name,
                        in_quotes(command.summary));
    text += fish_options("complete -c cudaclean -n '__cudaclean_is " + command.name + "'", command);
    if (command.name == "inspect") text += fish_options("complete -c cudaclean-inspect", command);
  }
  return text;
}

class Completion : public Command {
  void declare(Options& options) override {
    options.text("shell", "bash|fish|zsh", shell_, "The shell that will read the script");
  }

  int run() override {
    if (shell_ != "bash" && shell_ != "fish" && shell_ != "zsh") {
      throw std::runtime_error("name a shell: cudaclean completion bash, fish or zsh");
    }
    const auto write = shell_ == "bash" ? for_bash : shell_ == "fish" ? for_fish : for_zsh;
    const std::string script = write(declared_syntax());
    fmt::print("{}", script);
    return kFine;
  }

  std::string shell_;
};

const bool completion_registered = register_command(
    {920, "completion", "Print the script that completes these commands in a shell",
     "source <(cudaclean completion bash)"},
    std::make_unique<Completion>());

}  // namespace
}  // namespace cudaclean
