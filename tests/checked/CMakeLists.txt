# The shim with a debug check: it aborts if it calls one of these while it holds its lock.
set(loader dlopen dlvsym dladdr1 dlerror dl_iterate_phdr _Unwind_Backtrace pthread_create
  _ZN9cudaclean11plain_dlsymEPvPKc
  _ZN9cudaclean6stacks14capture_nativeESt4spanIPvLm18446744073709551615EE)
set(driver _ZN9cudaclean6driver3apiEv)
set(files syscall access stat fstat fstatat readlink readlinkat realpath mkdir fchmod fcntl pread
  pwrite posix_fallocate renameat unlinkat)
set(calls ${loader} ${driver} ${files})

list(TRANSFORM calls REPLACE "(.+)" "X(\\1)" OUTPUT_VARIABLE rows)
list(JOIN rows " " rows)
file(CONFIGURE OUTPUT checked_calls.h CONTENT "#define CHECKED_CALLS(X) ${rows}\n")
list(TRANSFORM calls PREPEND "LINKER:--wrap=" OUTPUT_VARIABLE wraps)

add_library(checked_shim SHARED lock_check.cpp)
target_include_directories(checked_shim PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(checked_shim PRIVATE cudaclean_objects)
target_link_options(checked_shim PRIVATE ${wraps})
set_target_properties(checked_shim PROPERTIES CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
