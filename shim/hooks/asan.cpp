// AddressSanitizer refuses to start unless its runtime is the first library, in case an earlier one
// replaces malloc. We do not. Its option for that can only be given by the program or by the
// environment, so we leave ourselves out of the list of libraries that it goes by as it starts.
#include <link.h>

#include "support/loaded_objects.h"
#include "support/next_symbol.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_init();  // NOLINT

namespace {

using VisitObject = int (*)(dl_phdr_info*, size_t, void*);

// The sanitizer starts before any constructor, and before any second thread.
bool is_constructed = false;
[[gnu::constructor(101)]] void note_construction() { is_constructed = true; }

[[gnu::noinline]] int visit_all_but_us(VisitObject visit, void* data) {
  struct Visit {
    VisitObject function;
    void* data;
  } theirs{visit, data};
  return CUDACLEAN_NEXT(dl_iterate_phdr)(
      [](dl_phdr_info* object, size_t size, void* argument) {
        const auto* theirs = static_cast<Visit*>(argument);
        const bool is_us = object->dlpi_addr == cudaclean::shim_range().start;
        return is_us ? 0 : theirs->function(object, size, theirs->data);
      },
      &theirs);
}

}  // namespace

CUDACLEAN_PUBLIC int dl_iterate_phdr(VisitObject visit, void* data) {
  const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  if (!is_constructed && __asan_init != nullptr && !cudaclean::shim_range().contains(caller))
    return visit_all_but_us(visit, data);
  return CUDACLEAN_NEXT(dl_iterate_phdr)(visit, data);
}
