// Stands for an NVML that was built for large files, and so calls open64().
#include <fcntl.h>

int open_device(const char* path) { return open64(path, O_RDWR); }
