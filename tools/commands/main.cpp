#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>

#include "commands/command.h"
#include "commands/syntax.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

struct Registered {
  CommandInfo info;
  std::unique_ptr<Command> command;
};

std::vector<Registered>& commands() {
  static std::vector<Registered> all;
  return all;
}

std::vector<std::string>* wanted_command = nullptr;

// `expected` ends the sentence "TEXT is not ...".
template <class Value, class Parse, class Expect>
CLI::Option* add_parsed(CLI::App& app, const char* names, std::optional<Value>& value,
                        const char* help, Parse parse, Expect expected) {
  return app.add_option_function<std::string>(
      names,
      [=, &value](const std::string& text) {
        value = parse(text);
        if (!value) throw CLI::ValidationError(names, "\"" + text + "\" is not " + expected(text));
      },
      help);
}

std::optional<int> parse_pid(const std::string& text) {
  const bool plain = !text.empty() && text.size() < 10 &&
                     text.find_first_not_of("0123456789") == std::string::npos;
  return plain && std::stoi(text) > 0 ? std::optional(std::stoi(text)) : std::nullopt;
}

int run(Registered& chosen, const std::string& program, std::vector<std::string> words) {
  CLI::App app(chosen.info.summary, program);
  app.set_version_flag("--version", "cudaclean " CUDACLEAN_VERSION);
  app.footer(std::string("Example:\n  ") + chosen.info.example);
  Options options(app);
  chosen.command->declare(options);
  try {
    std::vector<std::string> after_dashes;
    const auto dashes = std::ranges::find(words, "--");
    const bool has_dashes = wanted_command != nullptr && dashes != words.end();
    if (has_dashes) {
      after_dashes.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    std::ranges::reverse(words);
    app.parse(words);
    if (wanted_command != nullptr) {
      *wanted_command = app.remaining();
      if (!wanted_command->empty() && wanted_command->front().starts_with('-')) {
        throw CLI::ExtrasError({wanted_command->front()});
      }
      // Dashes after the command's first word are the command's own.
      if (has_dashes && !wanted_command->empty()) wanted_command->emplace_back("--");
      wanted_command->insert(wanted_command->end(), after_dashes.begin(), after_dashes.end());
      if (wanted_command->empty()) throw CLI::RequiredError("A command after --");
    }
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    tell(std::string(error.what()) + ". See " + program + " --help");
    return kCouldNotTell;
  }
  return chosen.command->run();
}

void print_overview(std::FILE* out) {
  std::fputs(CUDACLEAN_SUMMARY ".\nUsage: cudaclean COMMAND [OPTIONS]\n\nCommands:\n", out);
  for (const Registered& entry : commands()) {
    if (entry.info.hidden) continue;
    std::fprintf(out, "  %-16s%s\n", entry.info.name, entry.info.summary);
  }
  std::fputs("\nEach command has its own --help.\n\nExample:\n  cudaclean inspect\n", out);
}

int dispatch(std::vector<std::string> words) {
  std::ranges::sort(commands(), {}, [](const Registered& entry) { return entry.info.rank; });
  const bool is_inspector = words[0].ends_with("cudaclean-inspect");
  if (is_inspector) words.insert(words.begin() + 1, "inspect");
  const std::string name = words.size() > 1 ? words[1] : "";
  for (Registered& entry : commands()) {
    if (name != entry.info.name) continue;
    return run(entry, is_inspector ? "cudaclean-inspect" : "cudaclean " + name,
               {words.begin() + 2, words.end()});
  }
  if (name == "--version")
    return std::puts("cudaclean " CUDACLEAN_VERSION) < 0 ? kCouldNotTell : kFine;
  const bool asked = name == "--help" || name == "-h" || name == "help";
  if (!asked && !name.empty()) tell("there is no command \"" + name + "\"");
  print_overview(asked ? stdout : stderr);
  return asked ? kFine : kCouldNotTell;
}

}  // namespace

void Options::flag(const char* names, bool& value, const char* help) {
  app_.add_flag(names, value, help);
}

void Options::text(const char* names, const char* placeholder, std::string& value,
                   const char* help) {
  app_.add_option(names, value, help)->type_name(placeholder);
}

void Options::texts(const char* names, const char* placeholder, std::vector<std::string>& values,
                    const char* help) {
  app_.add_option(names, values, help)->type_name(placeholder)->allow_extra_args(false);
}

void Options::pids(const char* names, std::vector<int>& values, const char* help) {
  const auto take = [names, &values](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const auto pid = parse_pid(text);
      if (!pid) throw CLI::ValidationError(names, "\"" + text + "\" is not a PID");
      values.push_back(*pid);
    }
  };
  app_.add_option_function<std::vector<std::string>>(names, take, help)
      ->type_name("N")
      ->delimiter(',');
}

void Options::pid(const char* names, std::optional<int>& value, const char* help) {
  add_parsed(app_, names, value, help, parse_pid, [](const auto&) {
    return "a PID";
  })->type_name("N");
}

void Options::size(const char* names, std::optional<uint64_t>& value, const char* help) {
  add_parsed(app_, names, value, help, parse_size, expected_size)->type_name("SIZE");
}

void Options::large_size(const char* names, std::optional<uint64_t>& value, const char* help) {
  add_parsed(app_, names, value, help, parse_large_size, expected_size)->type_name("SIZE");
}

void Options::time(const char* names, std::optional<std::chrono::nanoseconds>& value,
                   const char* help) {
  add_parsed(app_, names, value, help, parse_time, [](const auto&) {
    return "a time such as 30s, 1h30m or 01:30:00";
  })->type_name("TIME");
}

void Options::command(std::vector<std::string>& words) {
  app_.prefix_command();
  app_.description(app_.get_description() + "\nThe command to run comes last, after --.");
  wanted_command = &words;
}

// CLI11 leaves an option out of --help if its group has no name.
void Options::hidden(const char* name, std::string& value) {
  app_.add_option(name, value)->group("");
}

void Options::hidden(const char* name, bool& value) { app_.add_flag(name, value)->group(""); }

std::vector<CommandSyntax> declared_syntax() {
  std::vector<CommandSyntax> all;
  for (Registered& entry : commands()) {
    if (entry.info.hidden) continue;
    CLI::App app;
    app.set_version_flag("--version", "");
    Options options(app);
    entry.command->declare(options);
    CommandSyntax syntax{
        entry.info.name, entry.info.summary, entry.info.example, {}, app.get_prefix_command()};
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group().empty()) continue;
      const bool is_flag = option->get_expected_max() == 0;
      OptionSyntax one{{}, is_flag ? "" : option->get_type_name(), option->get_description(), {}};
      for (const std::string& name : option->get_snames()) one.names.push_back("-" + name);
      for (const std::string& name : option->get_lnames()) one.names.push_back("--" + name);
      if (one.names.empty()) one.word = option->get_name();
      syntax.options.push_back(std::move(one));
    }
    all.push_back(std::move(syntax));
  }
  return all;
}

bool register_command(const CommandInfo& info, std::unique_ptr<Command> command) {
  commands().push_back({info, std::move(command)});
  return true;
}

}  // namespace cudaclean

int main(int count, char** words) {
  try {
    const int status = cudaclean::dispatch({words, words + count});
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    cudaclean::tell(std::string("cannot write the output: ") + std::strerror(errno));
  } catch (const std::exception& error) {
    cudaclean::tell(error.what());
  }
  return cudaclean::kCouldNotTell;
}
