#include "stacks/interpreter.h"

#include <algorithm>
#include <string>

#include "stacks/code_reuse.h"
#include "support/host_state.h"
#include "support/log.h"
#include "support/next_symbol.h"

namespace cudaclean::stacks {
namespace {

constexpr const char* kLandmark = "PyGILState_GetThisThreadState";

std::atomic<bool> refused{false};
std::atomic<uint64_t> loads_searched{0};

// Layouts still change in alpha and beta releases.
const PythonLayout* layout_of(std::string_view number) {
  if (number.find_first_of("ab") != std::string_view::npos) return nullptr;
  const auto* row = std::ranges::find_if(kPythonLayouts, [&](const PythonLayout& layout) {
    return number.starts_with("3." + std::to_string(layout.minor) + ".");
  });
  return row != std::end(kPythonLayouts) ? row : nullptr;
}

void refuse(const std::string& number, const char* what) {
  if (refused.exchange(true)) return;
  log::warn(
      "Python %s is %s, so stacks have no Python frames. To get them, use an ordinary build of "
      "CPython 3.%d to 3.%d. CUDACLEAN_STACKS=native silences this.",
      number.c_str(), what, kPythonLayouts[0].minor, std::end(kPythonLayouts)[-1].minor);
}

void adopt(void* scope) {
  const auto has = [&](const char* name) { return plain_dlsym(scope, name) != nullptr; };
  Interpreter python{};
  const char* (*get_version)() = nullptr;
  if (!find_symbol(python.own_thread_state, kLandmark, scope)) return;
  const std::string version =
      find_symbol(get_version, "Py_GetVersion", scope) ? get_version() : "?";
  const std::string number = version.substr(0, version.find(' '));
  const PythonLayout* layout = layout_of(number);
  // Not the address of the landmark: a program that takes it may hold only a stub.
  const auto binary = LoadedObject::containing(plain_dlsym(scope, "_PyEval_EvalFrameDefault"));
  if (has("_Py_DecRefShared")) return refuse(number, "a free-threaded build");
  if (has("_Py_NegativeRefcount") || has("PyModule_Create2TraceRefs")) {
    return refuse(number, "a debug build");
  }
  const bool whole = layout != nullptr && binary &&
                     find_symbol(python.runtime, "_PyRuntime", scope) &&
                     find_symbol(python.code_type, "PyCode_Type", scope) &&
                     find_symbol(python.line_at, "PyCode_Addr2Line", scope);
  if (!whole) return refuse(number, "not a build that cudaclean knows");
  python.layout = *layout;
  python.binary = binary->range();
  count_freed_code(*reinterpret_cast<Deallocator*>(python.code_type + layout->type_deallocator));
  found_interpreter.store(new Interpreter(python), std::memory_order_release);
}

}  // namespace

void look_for_interpreter() {
  if (known_interpreter() != nullptr || refused) return;
  const uint64_t loads = count_loads();
  const uint64_t searched = loads_searched;
  if (loads == searched) return;
  // dlsym waits for other threads' library constructors, so it is not called without a reason.
  const auto library = LoadedObject::named("libpython3.");
  if (searched == 0 || library) {
    const NoCancel no_cancel;
    adopt(RTLD_DEFAULT);
    if (library && known_interpreter() == nullptr && !refused) {
      // Never closed: any thread may call into it at any time from now on.
      if (void* handle = dlopen(library->path(), RTLD_LAZY | RTLD_NOLOAD)) adopt(handle);
    }
    dlerror();
  }
  loads_searched = loads;
}

}  // namespace cudaclean::stacks
