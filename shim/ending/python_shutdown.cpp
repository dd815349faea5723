#include "ending/python_shutdown.h"

#include <link.h>

#include "clock.h"
#include "support/loaded_objects.h"
#include "support/python_program.h"
#include "tracking/tracker.h"

extern "C" void* __libc_stack_end;  // NOLINT

namespace cudaclean::ending {
namespace {

struct Python {
  python::Api api;
  void* (*main_interpreter)();
  int (*is_running_main)(void*);  // from 3.12.1
  AddressRange finalize;
  AddressRange exit;
};
std::atomic<const Python*> found{nullptr};
std::atomic<bool> main_has_run{false};

AddressRange code_of(const char* name) {
  void* start = plain_dlsym(RTLD_DEFAULT, name);
  Dl_info info{};
  void* symbol = nullptr;
  if (dladdr1(start, &info, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return {};
  const auto address = reinterpret_cast<uintptr_t>(start);
  return {address, address + static_cast<const ElfW(Sym)*>(symbol)->st_size};
}

bool runs_main(const Python& python) {
  void* interpreter = python.is_running_main != nullptr ? python.main_interpreter() : nullptr;
  return interpreter != nullptr && python.is_running_main(interpreter) != 0;
}

// Neither function has run before the shutdown, so a return address into one can be no leftover.
// They are called from near the base of the main thread's stack. That thread runs on meanwhile, and
// any value of a word will do.
[[gnu::no_sanitize("thread")]] bool main_thread_finalizes(const Python& python) {
  constexpr size_t kWords = 1024;
  const auto* base = static_cast<const volatile uintptr_t*>(__libc_stack_end);
  for (size_t depth = 1; depth <= kWords; ++depth) {
    constexpr uintptr_t kAddressBits = (uintptr_t{1} << 48) - 1;  // Arm may sign the rest
    const uintptr_t word = *(base - depth) & kAddressBits;
    for (const AddressRange& code : {python.finalize, python.exit}) {
      if (word > code.start && word < code.end) return true;
    }
  }
  return false;
}

}  // namespace

void find_python() {
  // A program that embeds Python may go on after finalising it.
  if (found != nullptr || !is_python_program(getpid())) return;
  Python python{};
  const bool whole =
      python.api.find() && find_symbol(python.main_interpreter, "PyInterpreterState_Main");
  find_symbol(python.is_running_main, "_PyInterpreterState_IsRunningMain");
  dlerror();
  if (!whole || python.api.Py_IsInitialized() == 0) return;
  python.finalize = code_of("Py_FinalizeEx");
  python.exit = code_of("Py_Exit");
  main_has_run = runs_main(python);
  found = new Python(python);
}

bool is_python() { return found != nullptr; }

const python::Api* python_api() { return is_python() ? &found.load()->api : nullptr; }

bool python_shuts_down() {
  const Python* python = found;
  if (python == nullptr) return false;
  if (runs_main(*python)) {
    main_has_run = true;
  } else if (main_has_run) {
    return true;
  }
  return python->api.Py_IsInitialized() == 0 || main_thread_finalizes(*python);
}

bool python_threads_work() {
  struct Sample {
    int64_t time, cpu;
    uint64_t changes;
  };
  static Sample last{};
  if (found == nullptr || found.load()->api.Py_IsInitialized() == 0) return false;
  const auto main_thread_clock = static_cast<clockid_t>(~static_cast<unsigned>(getpid()) << 3 | 6);
  const Sample now{
      static_cast<int64_t>(now_ns()),
      static_cast<int64_t>(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - clock_ns(main_thread_clock) -
                           clock_ns(CLOCK_THREAD_CPUTIME_ID)),
      std::atomic_ref(tracking::own_header()->sequence)};
  const Sample before = std::exchange(last, now);
  return now.changes != before.changes || (now.cpu - before.cpu) * 20 > now.time - before.time;
}

void flush_python_streams() {
  const Python* python = found;
  if (python == nullptr || python->api.Py_IsInitialized() == 0) return;
  const int state = python->api.PyGILState_Ensure();
  for (const char* name : {"stdout", "stderr"}) {
    if (void* stream = python->api.PySys_GetObject(name))
      python->api.PyObject_CallMethod(stream, "flush", nullptr);
    python->api.PyErr_Clear();
  }
  python->api.PyGILState_Release(state);
}

}  // namespace cudaclean::ending
