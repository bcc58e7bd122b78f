// The "cubin" that passes from NVRTC to the driver: this line, then the source and a zero byte.
#pragma once

#define IMAGE_MAGIC "\177stand-in"
#define IMAGE_HEADER IMAGE_MAGIC " sm_%d, %d registers, %d bytes of stack, %d spilled"
