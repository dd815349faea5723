#include "check/json_file.h"

#include <fmt/core.h>

#include <algorithm>

namespace cudaclean {

JsonFile::JsonFile(std::string_view text, std::string file, const char* advice)
    : text_(text), file_(std::move(file)), advice_(advice) {
  // No value starts but after one of these.
  if (std::ranges::count(text, ',') + std::ranges::count(text, '[') +
          std::ranges::count(text, '{') >
      kMostJsonValues)
    fail_at(0, fmt::format("this has more than the limit of {} values", kMostJsonValues));
  try {
    top_ = Value::parse(text, nullptr, true, true);
  } catch (const Value::parse_error& error) {
    fail_at(error.byte > 0 ? error.byte - 1 : 0, "this is not valid JSON");
  } catch (const Value::exception&) {
    fail_at(0, "a number in this file is too large");
  }
  if (number(top_, "schema") != 1) fail("schema", "this cudaclean reads only \"schema\": 1");
}

uint64_t JsonFile::number(const Value& object, const char* name) const {
  if (!object.contains(name) || !object[name].is_number_unsigned())
    fail(name, fmt::format("\"{}\" must be a whole number", name));
  return object[name].get<uint64_t>();
}

const JsonFile::Value& JsonFile::list(const Value& object, const char* name) const {
  if (!object.contains(name) || !object[name].is_array())
    fail(name, fmt::format("\"{}\" must be a list", name));
  return object[name];
}

std::string JsonFile::text(const Value& object, const char* name) const {
  if (!object.contains(name) || object[name].is_null()) return {};
  if (!object[name].is_string()) fail(name, fmt::format("\"{}\" must be a text", name));
  return object[name].get<std::string>();
}

bool JsonFile::flag(const Value& object, const char* name, bool otherwise) const {
  if (!object.contains(name)) return otherwise;
  if (!object[name].is_boolean()) fail(name, fmt::format("\"{}\" must be true or false", name));
  return object[name].get<bool>();
}

size_t JsonFile::find(const char* name) const {
  const size_t found = text_.find(fmt::format("\"{}\"", name), from_);
  return found != std::string_view::npos ? found : from_;
}

void JsonFile::fail(const char* name, const std::string& what) const { fail_at(find(name), what); }

void JsonFile::fail_at(size_t offset, const std::string& what) const {
  throw std::runtime_error(fmt::format("{}:{}: {}. {}", file_,
                                       1 + std::ranges::count(text_.substr(0, offset), '\n'), what,
                                       advice_));
}

std::string as_stored(const std::string& text) {
  using Value = JsonFile::Value;
  return Value::parse(Value(text).dump(-1, ' ', false, Value::error_handler_t::replace))
      .get<std::string>();
}

}  // namespace cudaclean
