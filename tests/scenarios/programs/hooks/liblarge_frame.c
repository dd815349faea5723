#define FRAME_BYTES (1 << 20)
#include "hooks/frame.h"
