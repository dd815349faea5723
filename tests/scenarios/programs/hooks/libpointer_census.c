// Lists the functions whose addresses a loaded object keeps in its writable data.
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static void list_segment(void** word, size_t count) {
  for (; count > 0; --count, ++word) {
    Dl_info info;
    if (*word != NULL && dladdr(*word, &info) != 0 && info.dli_saddr == *word) {
      printf("%s %s\n", strrchr(info.dli_fname, '/') + 1, info.dli_sname);
    }
  }
}

static int list_object(struct dl_phdr_info* object, size_t size, void* base) {
  (void)size;
  if (object->dlpi_addr != (ElfW(Addr))base) return 0;
  for (int index = 0; index < object->dlpi_phnum; ++index) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[index];
    if (segment->p_type != PT_LOAD || (segment->p_flags & PF_W) == 0) continue;
    list_segment((void**)((object->dlpi_addr + segment->p_vaddr) & ~7UL), segment->p_memsz / 8);
  }
  return 1;
}

void list_pointers_near(const void* function) {
  Dl_info info;
  if (dladdr(function, &info) != 0) dl_iterate_phdr(list_object, info.dli_fbase);
}
