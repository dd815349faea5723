#define FRAME_BYTES 512
#include "hooks/frame.h"
