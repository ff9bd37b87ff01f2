#pragma once

// All of the C++ client. Link segreduce::client.
#include "client/cpp/client.h"
#include "core/reduce/error.h"
#include "core/reduce/shape.h"
