#pragma once

// The in-process API, for programs that link segreduce::core.

#include "core/cuda/address.h"
#include "core/cuda/in_process.h"
#include "core/reduce/error.h"
