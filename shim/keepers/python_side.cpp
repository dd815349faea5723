#include "keepers/python_side.h"

#include "keepers/sources.h"
#include "stacks/python_objects.h"
#include "support/log.h"
#include "tracking/tracker.h"

namespace cudaclean::keepers {
namespace {

using ledger::Ref;
using python::Object;
using Number = unsigned long long;  // NOLINT: what Python's format "K" stands for

constexpr Ref kOfLedger = 1U << 31;  // marks a site of the driver's memory

// All under the GIL.
const python::Api* py = nullptr;
Object own_functions = nullptr;
Object search_module = nullptr;
bool is_thorough = false;
void (*exit_call)() = nullptr;

Object none() { return py->Py_BuildValue(""); }

Object note_paused(Object /*module*/, Object /*arguments*/, Object /*keywords*/) noexcept {
  program_is_paused.set();
  return none();
}

Object wanted(Object /*module*/, Object /*arguments*/, Object /*keywords*/) noexcept {
  tensors::Tables* tables = tracking::own_tensor_tables();
  Object list = py->Py_BuildValue("[]");
  for (const auto& [site, bytes, grows] :
       tracking::quietly([&] { return tables->begin_search(is_thorough); })) {
    Object row =
        list != nullptr ? py->Py_BuildValue("(IKi)", site, Number{bytes}, int{grows}) : nullptr;
    if (row != nullptr) py->PyList_Append(list, row);
    py->Py_DecRef(row);
  }
  return list;
}

Object block_at(Object /*module*/, Object arguments, Object /*keywords*/) noexcept {
  Number address = 0;
  if (py->PyArg_ParseTuple(arguments, "K", &address) == 0) return nullptr;
  auto [site, bytes, when] = tracking::own_tensor_tables()->block_at(address);
  if (site == 0) {
    const tracking::Locked tracker;
    const auto& pinned = tracker->allocations.in(tracking::Space::kHostPointer);
    if (const auto found = pinned.find(address); found != pinned.end() && found->second.site != 0)
      site = found->second.site | kOfLedger, bytes = found->second.bytes;
  }
  return py->Py_BuildValue("(IKd)", site, Number{bytes}, when);
}

// Only up to Python 3.12. From 3.11 a frame object points to the frame, after its own f_back.
Object variable_of(Object /*module*/, Object arguments, Object /*keywords*/) noexcept {
  constexpr int kWord = sizeof(Object);
  const stacks::PythonLayout& layout = stacks::known_interpreter()->layout;
  Object frame = nullptr;
  int slot = 0;
  if (py->PyArg_ParseTuple(arguments, "Oi", &frame, &slot) == 0) return nullptr;
  if (layout.minor >= 11) frame = stacks::field<Object>(frame, 3 * kWord);
  auto* value = stacks::field<Object>(frame, layout.frame_locals + slot * kWord);
  return value != nullptr ? py->Py_BuildValue("O", value) : none();
}

Object note_keeper(Object /*module*/, Object arguments, Object /*keywords*/) noexcept {
  Ref site = 0;
  const char* texts[3] = {};
  Number numbers[7] = {};
  if (py->PyArg_ParseTuple(arguments, "I(yyy)(KKKKKKK)", &site, &texts[0], &texts[1], &texts[2],
                           &numbers[0], &numbers[1], &numbers[2], &numbers[3], &numbers[4],
                           &numbers[5], &numbers[6]) == 0)
    return nullptr;
  const auto [how, gathers, bytes, count, holders, length, bound] = numbers;
  ledger::Keeper keeper{};
  keeper.site = site & ~kOfLedger;
  keeper.in_ledger = (site & kOfLedger) != 0 ? 1 : 0;
  keeper.how = static_cast<ledger::Keeper::How>(how);
  keeper.gathers = gathers != 0 ? 1 : 0;
  keeper.latest = {bytes, count};
  keeper.holders = holders;
  keeper.length = length;
  keeper.bound = bound;
  tracking::quietly([&] {
    tracking::own_tensor_tables()->note_keeper(keeper, {texts[0], texts[1], texts[2]});
  });
  return none();
}

Object at_exit(Object /*module*/, Object /*arguments*/, Object /*keywords*/) {
  exit_call();
  return none();
}

// Null if there is no memory for them.
Object functions() {
  static python::Method methods[] = {{"note_paused", note_paused},
                                     {"wanted", wanted},
                                     {"block_at", block_at},
                                     {"variable_of", variable_of},
                                     {"note_keeper", note_keeper},
                                     {"at_exit", at_exit},
                                     {}};
  if (own_functions != nullptr) return own_functions;
  Object made = py->PyModule_New("cudaclean");
  if (made != nullptr && py->PyModule_AddFunctions(made, methods) == 0) own_functions = made;
  return own_functions;
}

Object loaded_module() {
  constexpr int kFileInput = 257;
  if (search_module != nullptr || functions() == nullptr) return search_module;
  Object names = py->PyObject_GetAttrString(own_functions, "__dict__");
  Object builtins = py->PyDict_GetItemString(py->PyImport_GetModuleDict(), "builtins");
  Object start =
      builtins != nullptr ? py->Py_BuildValue("{sO}", "__builtins__", builtins) : nullptr;
  Object code = start != nullptr && py->PyDict_Update(names, start) == 0
                    ? py->Py_CompileString(kLoader, "<cudaclean>/load.py", kFileInput)
                    : nullptr;
  Object ran = code != nullptr ? py->PyEval_EvalCode(code, names, names) : nullptr;
  if (ran != nullptr) search_module = py->PyObject_CallMethod(own_functions, "load", "s", kSources);
  for (Object used : {names, start, code, ran}) py->Py_DecRef(used);
  return search_module;
}

[[gnu::noinline]] void log_failure(Object text) noexcept {
  tracking::quietly([&] {
    log::info("the search for keepers failed: %s",
              stacks::utf8_of(*stacks::known_interpreter(), static_cast<char*>(text)).c_str());
  });
}

// The program never sees our error.
Outcome outcome_from(Object result) {
  if (result != nullptr) {
    const uint64_t number = py->PyLong_AsUnsignedLongLongMask(result);
    py->Py_DecRef(result);
    return static_cast<Outcome>(number);
  }
  Object error[3] = {};
  py->PyErr_Fetch(&error[0], &error[1], &error[2]);
  Object text =
      error[1] != nullptr ? py->PyObject_CallMethod(error[1], "__repr__", nullptr) : nullptr;
  log_failure(text);
  for (Object used : {error[0], error[1], error[2], text}) py->Py_DecRef(used);
  py->PyErr_Clear();
  return Outcome::kFailed;
}

}  // namespace

Outcome search(const python::Api& api, Occasion occasion) {
  py = &api;
  is_thorough = occasion == Occasion::kAsked || occasion == Occasion::kFailure;
  const bool is_at_exit = occasion == Occasion::kExitUnderCheck || occasion == Occasion::kFailure;
  Object module = loaded_module();
  Object result = module != nullptr ? py->PyObject_CallMethod(module, "look", "Oii", own_functions,
                                                              int{is_thorough}, int{is_at_exit})
                                    : nullptr;
  return outcome_from(result);
}

// Python has printed it as uncaught. A launcher may have wrapped it in an error of its own.
bool ends_out_of_memory(const python::Api& api) {
  constexpr int kMostWrappers = 16;
  const stacks::Interpreter& python = *stacks::known_interpreter();
  Object error = api.PySys_GetObject("last_value");
  for (int left = kMostWrappers; left > 0; --left) {
    const char* object = static_cast<char*>(error);
    if (!stacks::has_base_named(python, object, "BaseException")) break;
    if (stacks::class_of(python, object).ends_with("OutOfMemoryError")) return true;
    Object arguments = api.PyObject_GetAttrString(error, "args");
    api.PyErr_Clear();
    const bool has_one = stacks::class_of(python, static_cast<char*>(arguments)) == "tuple" &&
                         python.tuple_size(arguments) > 0;
    const char* text = has_one ? python.tuple_item(arguments, 0) : nullptr;
    const bool says_so = stacks::class_of(python, text) == "str" &&
                         stacks::utf8_of(python, text).find("out of memory") != std::string::npos;
    api.Py_DecRef(arguments);
    if (says_so) return true;
    error = api.PyException_GetContext(error);
    api.Py_DecRef(error);  // the later error keeps it
  }
  return false;
}

void call_at_exit(const python::Api& api, void (*call)()) {
  py = &api;
  exit_call = call;
  Object atexit = py->PyDict_GetItemString(py->PyImport_GetModuleDict(), "atexit");
  Object function = atexit != nullptr && functions() != nullptr
                        ? py->PyObject_GetAttrString(own_functions, "at_exit")
                        : nullptr;
  if (function != nullptr)
    py->Py_DecRef(py->PyObject_CallMethod(atexit, "register", "O", function));
  py->Py_DecRef(function);
  py->PyErr_Clear();
}

}  // namespace cudaclean::keepers
