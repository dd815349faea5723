// CuPy's pools tell their memory hooks of each block, but a hook is registered for one thread only.
// So we answer the two functions by which the pools ask for their hooks, and add one of ours to the
// program's. Its methods are C functions: no Python code of ours runs, and no frame is added.
//
// All but attach_cupy() is called by CuPy, on a thread that may use Python's C API.
#include <algorithm>
#include <cstring>

#include "pools/pools.h"
#include "stacks/fork_gate.h"
#include "stacks/interpreter.h"
#include "support/python_api.h"
#include "support/settings.h"
#include "tracking/tensor_calls.h"

namespace cudaclean::pools {
namespace {

using python::Method;
using python::Object;

// Cython names each capsule of a function after the function's type.
constexpr char kHasHooksType[] = "int (int __pyx_skip_dispatch)";
constexpr char kGetHooksType[] = "PyObject *(int __pyx_skip_dispatch)";

constinit python::Api py;
Seam<void*(Object, const char*)> open_capsule;
int (*program_has_hooks)(int) = nullptr;
Object (*get_program_hooks)(int) = nullptr;
Object own_hooks = nullptr;  // a dict with our one hook

std::atomic<void (*)(Object)> free_array_memory{nullptr};
size_t address_word = 0;  // where in a PooledMemory its address is

// 0 if there is none.
uint64_t number_in(Object keywords, const char* name) {
  Object value = keywords != nullptr ? py.PyDict_GetItemString(keywords, name) : nullptr;
  const uint64_t number = value != nullptr ? py.PyLong_AsUnsignedLongLongMask(value) : 0;
  if (number != UINT64_MAX) return number;
  py.PyErr_Clear();
  return 0;
}

void on_memory_dropped(Object memory) {
  tracking::tensor_freed(static_cast<const uint64_t*>(memory)[address_word]);
  free_array_memory.load()(memory);
}

// No hook hears of the end of an array that has outlived its pool. So we also stand before the
// deallocator of PooledMemory, if this one has its address and size where we expect them.
void watch_drops(Object memory, uint64_t address, uint64_t bytes) {
  static std::atomic<bool> tried{false};
  const stacks::Interpreter* python = stacks::known_interpreter();
  if (python == nullptr || memory == nullptr || tried.exchange(true)) return;
  constexpr size_t kFirstWords = 7;  // the largest object header, a table of methods, and these two
  const std::span words(static_cast<const uint64_t*>(memory), kFirstWords);
  const auto found = std::ranges::search(words, std::array{address, bytes});
  if (found.empty()) return;
  address_word = static_cast<size_t>(found.begin() - words.begin());
  auto* slot = reinterpret_cast<void (**)(Object)>(static_cast<char*>(py.PyObject_Type(memory)) +
                                                   python->layout.type_deallocator);
  free_array_memory = *slot;
  __atomic_store_n(slot, &on_memory_dropped, __ATOMIC_RELEASE);
}

Object do_nothing(Object /*module*/, Object /*arguments*/, Object /*keywords*/) {
  return py.Py_BuildValue("");
}

Object on_array_made(Object /*module*/, Object /*arguments*/, Object keywords) {
  const uint64_t address = number_in(keywords, "mem_ptr");
  const uint64_t bytes = number_in(keywords, "mem_size");
  if (report_made(Framework::kCuPy, number_in(keywords, "device_id"), address, bytes))
    watch_drops(reinterpret_cast<Object>(number_in(keywords, "pmem_id")), address, bytes);
  return py.Py_BuildValue("");
}

Object on_array_freed(Object /*module*/, Object /*arguments*/, Object keywords) {
  tracking::tensor_freed(number_in(keywords, "mem_ptr"));
  return py.Py_BuildValue("");
}

// A method that a later CuPy calls, and that we do not know of, does nothing.
Object other_method(Object /*module*/, Object /*arguments*/, Object /*keywords*/) {
  return py.PyObject_GetAttrString(py.PyDict_GetItemString(own_hooks, "cudaclean"),
                                   "free_postprocess");
}

Object make_own_hooks() {
  static Method methods[] = {
      {"malloc_postprocess", on_array_made}, {"free_preprocess", on_array_freed},
      {"malloc_preprocess", do_nothing},     {"free_postprocess", do_nothing},
      {"alloc_preprocess", do_nothing},      {"alloc_postprocess", do_nothing},
      {"__getattr__", other_method},         {}};
  Object hook = py.PyModule_New("<cudaclean>");
  const bool is_whole = hook != nullptr && py.PyModule_AddFunctions(hook, methods) == 0;
  Object hooks = is_whole ? py.Py_BuildValue("{sO}", "cudaclean", hook) : nullptr;
  py.Py_DecRef(hook);
  return hooks;
}

int has_hooks(int /*skip_dispatch*/) { return 1; }

// The program's own registry never holds our hook.
Object get_hooks(int skip_dispatch) {
  if (program_has_hooks(0) == 0) {
    py.Py_IncRef(own_hooks);
    return own_hooks;
  }
  Object theirs = get_program_hooks(skip_dispatch);
  if (theirs == nullptr) return nullptr;
  Object all = py.PyDict_Copy(own_hooks);
  const bool is_whole = all != nullptr && py.PyDict_Update(all, theirs) == 0;
  py.Py_DecRef(is_whole ? theirs : all);
  if (!is_whole) py.PyErr_Clear();
  return is_whole ? all : theirs;
}

// Null unless cupy.cuda.memory_hook is loaded, and offers a function of that name and type.
Object hook_capsule(const char* name, const char* type) {
  Object module = py.PyDict_GetItemString(py.PyImport_GetModuleDict(), "cupy.cuda.memory_hook");
  Object all = module != nullptr ? py.PyObject_GetAttrString(module, "__pyx_capi__") : nullptr;
  Object capsule = all != nullptr ? py.PyDict_GetItemString(all, name) : nullptr;
  py.Py_DecRef(all);
  py.PyErr_Clear();
  return py.PyCapsule_IsValid(capsule, type) != 0 ? capsule : nullptr;
}

// As cupy.cuda.memory is imported, it takes other modules' functions out of their capsules.
void* on_open_capsule(Object capsule, const char* type) {
  void* function = open_capsule.real()(capsule, type);
  if (function == nullptr || type == nullptr ||
      (std::strcmp(type, kHasHooksType) != 0 && std::strcmp(type, kGetHooksType) != 0)) {
    return function;
  }
  Object has = hook_capsule("_has_memory_hooks", kHasHooksType);
  Object get = hook_capsule("get_memory_hooks", kGetHooksType);
  if (has == nullptr || get == nullptr || (capsule != has && capsule != get)) return function;
  if (own_hooks == nullptr) own_hooks = make_own_hooks();
  if (own_hooks == nullptr) {
    py.PyErr_Clear();
    return function;
  }
  program_has_hooks = reinterpret_cast<int (*)(int)>(open_capsule.real()(has, kHasHooksType));
  get_program_hooks = reinterpret_cast<Object (*)(int)>(open_capsule.real()(get, kGetHooksType));
  sees_cupy = true;
  return capsule == has ? reinterpret_cast<void*>(has_hooks) : reinterpret_cast<void*>(get_hooks);
}

}  // namespace

void attach_cupy(void* handle) noexcept {
  const InsideHook inside;
  tracking::quietly([&] {
    link_map* loaded = nullptr;
    if (open_capsule.real() != nullptr || !is_cupy_wanted() ||
        dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0 ||
        std::strstr(loaded->l_name, "/cupy/cuda/memory.") == nullptr) {
      return;
    }
    const stacks::CapturePermit permit;
    const auto library = permit ? LoadedObject::containing(loaded->l_ld) : std::nullopt;
    if (library && py.find())
      open_capsule.attach(*library, "PyCapsule_GetPointer", on_open_capsule);
  });
}

}  // namespace cudaclean::pools
